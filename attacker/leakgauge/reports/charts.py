"""A chart as a page shows it: a picture with no text, and the labels to put around and over it.

matplotlib draws only the lines and points, and the browser sets all the text. So the text keeps its
size when the picture shrinks to a phone's width, and a name shows in whatever script it has.
"""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from leakgauge.reports.text_width import width_in_em
from leakgauge_models.common import Array

_INCHES = (4.0, 2.8)  # charts.css has the same proportions
_AXES_BOX = (0.025, 0.035, 0.95, 0.93)  # the margin holds markers that lie on an edge
_SYMBOL_INCHES = (0.5, 0.2)
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# The picture's width and height on a small phone, in em of the labels. Labels must fit that.
_SMALLEST = np.array([20.0, 14.0])
_LINE_HEIGHT = 1.2
_GAP = 0.5
_POINT_SIZE = 0.6
# Where a point's number may go, best first.
_DIRECTIONS = [(1, 1), (1, -1), (-1, 1), (-1, -1), (0, 1), (0, -1), (1, 0), (-1, 0)]


class Label(NamedTuple):
    """Text, and where its middle is, as shares of the picture from the left and from the top."""

    text: str
    left: float = 0
    top: float = 0


@dataclass(frozen=True)
class Chart:
    """The pictures are data URIs of SVG.

    Attributes:
        legend: Each entry's symbol, by its name.
        numbers: The labels of points.
        notes: Lines to show under the legend.
    """

    picture: str
    x_title: str
    y_title: str
    x_ticks: list[Label]
    y_ticks: list[Label]
    legend: dict[str, str]
    numbers: list[Label]
    notes: list[str]


class Drawing:
    """Axes to draw on, with what is to be labelled.

    Attributes:
        legend: What was drawn, by its name.
        numbered: Points by their labels. Where room is short, the first come first.
        categories: The names of the places 0, 1, 2 and so on along the x axis, if it has names.
    """

    def __init__(self) -> None:
        self._figure = Figure(figsize=_INCHES)
        self.axes: Axes = self._figure.add_axes(_AXES_BOX)
        self.legend: dict[str, Artist] = {}
        self.numbered: dict[str, tuple[float, float]] = {}
        self.categories: Sequence[str] = ()

    def chart(self, x_title: str, y_title: str) -> Chart:
        notes = []
        if self.categories:
            notes += self._name_categories()
        x_ticks, y_ticks = self._ticks(self.axes.xaxis), self._ticks(self.axes.yaxis)
        places = {text: self._place(point) for text, point in self.numbered.items()}
        numbers = _beside_points(places)
        if len(numbers) < len(places):
            notes.append("A point in a crowd may have no number.")
        self.axes.tick_params(which="both", length=0, labelbottom=False, labelleft=False)
        legend = {name: _symbol(artist) for name, artist in self.legend.items()}
        return Chart(_uri(self._figure), x_title, y_title, x_ticks, y_ticks, legend, numbers, notes)

    def _name_categories(self) -> list[str]:
        """Puts the names along the axis. If they do not fit, it numbers them and gives the key."""
        count = len(self.categories)
        self.axes.set_xlim(-0.5, count - 0.5)
        if max(map(width_in_em, self.categories)) + _GAP <= _SMALLEST[0] * _AXES_BOX[2] / count:
            self.axes.set_xticks(range(count), self.categories)
            return []
        numbers = [f"({number})" for number in range(1, count + 1)]
        self.axes.set_xticks(range(count), numbers)
        return [f"{number} {name}" for number, name in zip(numbers, self.categories, strict=True)]

    def _ticks(self, axis: Axis) -> list[Label]:
        """Labels every tick, or every second, third and so on: the most that do not touch."""
        if axis.get_scale() == "log" and len(_ticks_in_view(axis)) < 2:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ticks = _ticks_in_view(axis)
        texts = list(ticks.values())
        if axis is self.axes.xaxis:
            places = [self._place((value, self.axes.get_ylim()[1]))[0] for value in ticks]
            labels = [Label(text, left=place) for text, place in zip(texts, places, strict=True)]
            step = _least_step(places, [width_in_em(text) / _SMALLEST[0] for text in texts])
        else:
            places = [self._place((self.axes.get_xlim()[1], value))[1] for value in ticks]
            labels = [Label(text, top=1 - place) for text, place in zip(texts, places, strict=True)]
            step = _least_step(places, [_LINE_HEIGHT / _SMALLEST[1]] * len(texts))
        return labels[::step]

    def _place(self, point: tuple[float, float]) -> Array:
        """Gives a point of the data as shares of the picture, from its lower left corner."""
        self.axes.get_xlim()  # applies any automatic limits that are still due
        to_picture = self.axes.transData + self._figure.transFigure.inverted()
        return to_picture.transform(point)


def _ticks_in_view(axis: Axis) -> dict[float, str]:
    low, high = axis.get_view_interval()
    values = [float(value) for value in axis.get_majorticklocs()]
    texts = axis.get_major_formatter().format_ticks(values)
    return {
        value: text
        for value, text in zip(values, texts, strict=True)
        if low <= value <= high or math.isclose(value, low) or math.isclose(value, high)
    }


def _least_step(places: Sequence[float], sizes: Sequence[float]) -> int:
    """Gives the least n for which every nth label stays clear of the next."""
    gap = _GAP / _SMALLEST[0]
    for step in range(1, len(places)):
        kept = range(0, len(places), step)
        if all(places[b] - places[a] >= (sizes[a] + sizes[b]) / 2 + gap for a, b in pairwise(kept)):
            return step
    return max(1, len(places))


def _beside_points(places: Mapping[str, Array]) -> list[Label]:
    """Puts each label beside its point, where it covers no point and no other label."""
    point_size = np.full(2, _POINT_SIZE) / _SMALLEST
    taken = [(place, point_size) for place in places.values()]
    labels = []
    for text, place in places.items():
        size = np.array([width_in_em(text) + 0.1, _LINE_HEIGHT]) / _SMALLEST
        for direction in _DIRECTIONS:
            middle = place + np.array(direction) * 0.51 * (size + point_size)
            is_inside = (abs(middle - 0.5) <= 0.5 - size / 2).all()
            if is_inside and all((abs(middle - at) >= (size + its) / 2).any() for at, its in taken):
                taken.append((middle, size))
                labels.append(Label(text, middle[0], 1 - middle[1]))
                break
    return labels


def _symbol(artist: Artist) -> str:
    """Draws the symbol that matplotlib's own legend would show for this line or these points."""
    figure = Figure(figsize=_SYMBOL_INCHES)
    no_margins: dict[str, Any] = {"borderpad": 0, "handletextpad": 0, "borderaxespad": 0}
    figure.legend([artist], [""], loc="center", frameon=False, handlelength=3.2, **no_margins)
    return _uri(figure)


def _uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata=_NO_METADATA, transparent=True)
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
