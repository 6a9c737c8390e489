"""The plots of a page. Each function draws one kind, and charts.py gives it its labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from leakgauge.evaluation import metrics
from leakgauge.reports.charts import Chart, Drawing
from leakgauge_models.common import Array

# Okabe and Ito's colours and two of Paul Tol's, which stay apart for colour-blind readers.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
_COLOURS += ["#882255", "#999933"]
# Dashes let a line show through those drawn over it, and shapes tell lines apart in print. The
# three lists differ in length, so that lines of one colour differ in the other two.
_DASHES: list[Any] = ["-", (0, (4, 2.5)), (0, (1, 1.6)), (0, (6, 2, 1, 2)), (0, (2.5, 3.5))]
_SHAPES = ["o", "s", "D", "v", "P", "X", "<", ">"]
_SHAPES_APART = 0.45  # along a line, where the plot's width and its height each count as 1
_DODGE = 0.06  # between the points of two lines at one place, where places are 1 apart
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "leakgauge",
    "axes.edgecolor": "#55606e",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
}
_COUNTS = FuncFormatter(lambda value, _: f"{round(value, 12) + 0.0:,.10g}".replace("-", "−"))
_SHARES = FuncFormatter(lambda value, _: f"{100 * value:g}%")
_ALARM: dict[str, Any] = {
    "marker": "^",
    "markeredgecolor": "black",
    "markeredgewidth": 0.5,
    "linestyle": "none",
}
_ALARM_SIZE = 7.5
_OTHER_STATUS: dict[str, Any] = {"s": 22, "color": "#999999", "marker": "x"}
_STATUSES: dict[str, dict[str, Any]] = {
    "as it is": {"s": 50, "color": _COLOURS[1], "marker": "s", "zorder": 3},
    "chosen": {"s": 130, "color": _COLOURS[2], "marker": "*", "zorder": 4},
    "fits": {"s": 28, "color": _COLOURS[0], "zorder": 2},
    "near the limit": {"s": 28, "facecolors": "none", "edgecolors": _COLOURS[0]},
    "leaks no less": {"s": 22, "color": "#999999"},
}
_MAX_SCATTERED = 2000


@dataclass
class Plot:
    """A figure's title and caption. The functions below draw into it, and return it."""

    title: str
    caption: str
    is_compact: bool = False  # may share the page's width with another
    chart: Chart | None = None


@dataclass(frozen=True)
class Progress:
    """One run's members found, as its queries or tokens were spent."""

    found_at: Array
    spent: int
    first_alarm: int | None


def found_against_cost(
    plot: Plot, runs: Mapping[str, Progress | None], label: str = "Queries spent"
) -> Plot:
    with _drawing(plot, label, "Members found") as drawing:
        axes = drawing.axes
        curves = {}
        alarms: Counter[tuple[int, int]] = Counter()
        for number, (name, run) in enumerate(runs.items()):
            if run is None:
                continue
            found = len(run.found_at)
            style = _line(number)
            # The line starts at the first query, steps up at each member, and ends at the last.
            x = np.r_[1, run.found_at, run.spent].clip(1)
            y = np.r_[0 : found + 1, found]
            (curves[name],) = axes.step(x, y, where="post", markevery=[-1], clip_on=False, **style)
            if run.first_alarm is not None:
                place = run.first_alarm, int(np.searchsorted(run.found_at, run.first_alarm))
                _mark_alarm(axes, place, style["color"], earlier=alarms[place])
                alarms[place] += 1
        drawing.legend |= curves
        if alarms:
            symbol = Line2D([], [], color="white", markersize=_ALARM_SIZE, **_ALARM)
            drawing.legend["first alarm"] = symbol
        axes.set_xscale("log")
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(_COUNTS)
        highest = max(1, axes.get_ylim()[1])
        axes.set_ylim(-0.03 * highest, highest)  # or the axis would hide a run that found nobody
        _mark_rising_lines(axes, list(curves.values()))
    return plot


def roc_curves(
    plot: Plot,
    runs: Mapping[str, tuple[Array, Array]],
    labels: tuple[str, str] = ("False-positive rate", "True-positive rate"),
) -> Plot:
    """Draws ROC curves, each from the least rate that its sample can show."""
    with _drawing(plot, *labels) as drawing:
        axes = drawing.axes
        curves = {}
        minimum = 0.1
        for number, (name, (scores, member)) in enumerate(runs.items()):
            if metrics.why_undefined(member):
                continue
            fpr, tpr = metrics.roc(scores, member)
            resolution = 1 / (~member).sum()
            minimum = min(minimum, resolution)
            start = np.searchsorted(fpr, resolution * 1.001) - 1
            x = np.maximum(fpr[start:], resolution)
            y = np.maximum(tpr[start:], 1e-9)
            (curves[name],) = axes.step(x, y, where="post", markevery=[], **_line(number))
        (chance,) = axes.plot([minimum, 1], [minimum, 1], color="#999999", linewidth=0.8, zorder=1)
        drawing.legend |= {**curves, "chance": chance}
        axes.set(xscale="log", yscale="log", xlim=(minimum, 1), ylim=(minimum, 1.2))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(_SHARES)
        _mark_rising_lines(axes, list(curves.values()))
    return plot


def histogram(plot: Plot, values: Array, member: Array, meaning: str) -> Plot:
    with _drawing(plot, meaning, "Records") as drawing:
        axes = drawing.axes
        are_few_integers = np.ptp(values) < 60 and (values % 1 == 0).all()
        bins = np.arange(values.min() - 0.5, values.max() + 1) if are_few_integers else 40
        edges = np.histogram_bin_edges(values, bins)
        for number, (name, group) in enumerate(_sides(member).items()):
            heights, _ = np.histogram(values[group], edges)
            colour = _COLOURS[number]
            drawing.legend[name] = axes.stairs(
                heights,
                edges,
                fill=True,
                facecolor=(colour, 0.3),
                edgecolor=colour,
                linestyle=_DASHES[number],
                linewidth=1.2,
            )
        axes.set_yscale("log")
        axes.set_ylim(bottom=0.7)  # no bar is lower than one record
        axes.yaxis.set_major_formatter(_COUNTS)
    return plot


def scatter(plot: Plot, columns: Mapping[str, Array], member: Array) -> Plot:
    """Draws two named columns, for the first records only, to keep the page small."""
    x, y = (column[:_MAX_SCATTERED] for column in columns.values())
    with _drawing(plot, *columns) as drawing:
        for number, (name, group) in enumerate(_sides(member[:_MAX_SCATTERED]).items()):
            style: dict[str, Any] = {"marker": "+x"[number], "alpha": 0.6, "linewidths": 0.8}
            points = drawing.axes.scatter(x[group], y[group], 14, _COLOURS[number], **style)
            drawing.legend[name] = points
    return plot


def lines(
    plot: Plot, ticks: Sequence[str], series: Mapping[str, Sequence[float]], *labels: str
) -> Plot:
    """Draws values at named places. Each line is moved aside a little, so that none is hidden."""
    with _drawing(plot, *labels) as drawing:
        dodge = min(_DODGE, 0.6 / max(1, len(series)))
        for number, (name, values) in enumerate(series.items()):
            x = np.arange(len(values)) + dodge * (number - (len(series) - 1) / 2)
            (drawing.legend[name],) = drawing.axes.plot(x, values, **_line(number))
        drawing.categories = ticks
    return plot


def trade_off(
    plot: Plot, points: Sequence[tuple[float, float, str]], lowest: float | None, *labels: str
) -> Plot:
    """Draws numbered points of accuracy, leakage and status, and the lowest accuracy allowed."""
    with _drawing(plot, *labels) as drawing:
        axes = drawing.axes
        statuses = list(dict.fromkeys([*_STATUSES, *(status for _, _, status in points)]))
        # The points that matter most come first, since a crowd has no room for every number.
        ranks = [statuses.index(status) for _, _, status in points]
        for index in np.argsort(ranks, kind="stable"):
            x, y, status = points[index]
            style = _STATUSES.get(status, _OTHER_STATUS)
            drawing.legend[status] = axes.scatter(x, y, clip_on=False, **style)
            drawing.numbered[str(index + 1)] = x, y
        if lowest is not None:
            limit = axes.axvline(lowest, color="#777777", linestyle="--", linewidth=1)
            drawing.legend["limit"] = limit
        axes.set_ylim(0, 1.1 * max(0.02, *(y for _, y, _ in points)))
        axes.yaxis.set_major_formatter(_SHARES)
        if "accuracy" in labels[0]:
            axes.xaxis.set_major_formatter(_SHARES)
    return plot


def _sides(member: Array) -> dict[str, Array]:
    return {"members": member, "non-members": ~member}


def _line(number: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "linewidth": 1.4,
        "marker": _SHAPES[number % len(_SHAPES)],
        "markersize": 4.5,
    }


def _mark_alarm(axes: Axes, place: tuple[int, int], colour: str, earlier: int) -> None:
    """Draws a triangle. It goes around any `earlier` ones at the same place."""
    size, depth = _ALARM_SIZE + 3.5 * earlier, 4 + 1 / (1 + earlier)
    axes.plot(*place, color=colour, markersize=size, zorder=depth, clip_on=False, **_ALARM)


def _mark_rising_lines(axes: Axes, curves: Sequence[Line2D]) -> None:
    """Puts each line's shape on it at intervals. Where lines coincide, their shapes take turns.

    A rising line has one point for each value of x + y, so each line takes its own values of that.
    """
    axes.get_xlim()  # applies any automatic limits that are still due
    to_axes = axes.transData + axes.transAxes.inverted()
    for number, curve in enumerate(curves):
        x, y = to_axes.transform(curve.get_path().vertices).T
        turns = np.arange(_SHAPES_APART * (number + 0.5) / len(curves), 2, _SHAPES_APART)
        turns = turns[(x[0] + y[0] <= turns) & (turns <= x[-1] + y[-1])]
        axes.plot(
            np.interp(turns, x + y, x),
            np.interp(turns, x + y, y),
            linestyle="none",
            marker=curve.get_marker(),
            markersize=curve.get_markersize(),
            color=curve.get_color(),
            transform=axes.transAxes,
            zorder=3,
        )


@contextmanager
def _drawing(plot: Plot, x_title: str, y_title: str) -> Iterator[Drawing]:
    """Yields a drawing to fill, and then stores it in the plot."""
    with matplotlib.rc_context(_STYLE):
        drawing = Drawing()
        for axis in (drawing.axes.xaxis, drawing.axes.yaxis):
            axis.set_major_formatter(_COUNTS)
        yield drawing
        plot.chart = drawing.chart(x_title, y_title)
