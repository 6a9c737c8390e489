"""An experiment's figures, averaged over seeds and resamples."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.file import AXES
from leakgauge.studies.measures import parse_measure

Place = tuple[Any, ...]  # a value on each of AXES


@dataclass(frozen=True)
class Figure:
    axes: dict[str, Any]  # "metric" among them
    values: list[float | str]
    form: str

    @property
    def numbers(self) -> list[float] | None:
        """The values, if every repeat has a number: a mean of the lucky ones would flatter."""
        numbers = [value for value in self.values if not isinstance(value, str)]
        return numbers if len(numbers) == len(self.values) else None

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.numbers) if self.numbers else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.numbers) if self.numbers and len(self.numbers) > 1 else None

    def __str__(self) -> str:
        if self.mean is None:
            words = Counter(value for value in self.values if isinstance(value, str))
            total = len(self.values)
            return "; ".join(
                w if n == total else f"{w} in {n} of {total}" for w, n in words.items()
            )
        spread = f" ± {self.deviation:{self.form}}".rstrip("%") if self.deviation else ""
        return f"{self.mean:{self.form}}{spread}"

    def document(self) -> dict[str, Any]:
        return {**self.axes, "mean": self.mean, "deviation": self.deviation, "values": self.values}


def figures_of(cells: Iterator[CellResult]) -> list[Figure]:
    """Measures the cells, one at a time so that their arrays do not pile up."""
    values: defaultdict[tuple[Place, str, str], list[float | str]] = defaultdict(list)
    for result in cells:
        experiment = result.selection.experiment
        for name in dict.fromkeys(experiment.metrics):
            measure = parse_measure(name, experiment)
            values[result.cell[: len(AXES)], name, measure.form].append(measure.of(result))
    return [
        Figure({**dict(zip(AXES, place, strict=True)), "metric": name}, repeats, form)
        for (place, name, form), repeats in values.items()
    ]


def label(axes: dict[str, Any], names: Sequence[str], separator: str = ", ") -> str:
    return separator.join(str(axes[name]) for name in names)
