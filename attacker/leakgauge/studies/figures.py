"""An experiment's figures, averaged over seeds and resamples, as tables and plots."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from leakgauge.common.quantities import parse_rate, percent
from leakgauge.reports import plots
from leakgauge.reports.tables import ABSENT, Table
from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.file import AXES, MATCHED, NONE, Experiment, Study
from leakgauge.studies.measures import is_live, parse_measure
from leakgauge.studies.measures.alarms import largest_quota

Place = tuple[Any, ...]  # a value on each of AXES


@dataclass(frozen=True)
class Figure:
    """One metric at one place in the grid, with a value for each seed and resample."""

    axes: dict[str, Any]  # "metric" among them
    values: list[float | str]
    form: str  # a format specification, such as .1%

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
                word if count == total else f"{word} in {count} of {total}"
                for word, count in words.items()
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


_PROTOCOLS = {
    "deployed": "Deployed protocol: the plain selection, with thresholds set without the truth.",
    "paper": "Paper protocol: as many members as non-members, with thresholds in hindsight.",
}


class ExperimentTables:
    """Lays out an experiment's figures. Axes that vary and are not columns become rows."""

    def __init__(self, study: Study, experiment: Experiment) -> None:
        self._experiment = experiment
        self._axes = study.axes(experiment)
        self._varying = [axis for axis in AXES if len(self._axes[axis]) > 1]
        self._columns = list(experiment.columns)
        self._rows = [axis for axis in self._varying if axis not in self._columns]
        if "metric" not in self._columns and len(experiment.metrics) != 1:
            self._rows.append("metric")

    def caption(self, repeated: bool = True) -> str:
        """Says what the cells have in common, and whether they are means over the repeats."""
        experiment, axes = self._experiment, self._axes
        sentences = [experiment.caption] if experiment.caption else []
        sentences += [_PROTOCOLS[name] for name in axes["protocol"]]
        if fixed := self._fixed_settings():
            sentences.append(f"With {', '.join(fixed)}.")
        counts = {"targets": len(axes["seed"]), "resamples": experiment.resamples}
        repeats = " and ".join(f"{count} {name}" for name, count in counts.items() if count > 1)
        if repeats and repeated:
            sentences.append(f"Mean ± deviation over {repeats}.")
        elif repeats:
            sentences.append("The first repeat only.")
        return " ".join(sentences)

    def _fixed_settings(self) -> list[str]:
        """The settings that are the same in every cell and worth naming, such as "pairs 8"."""
        experiment = self._experiment
        varied = (*self._varying, "protocol")
        fixed = {axis: self._axes[axis][0] for axis in AXES if axis not in varied}
        if len(experiment.metrics) == 1:
            fixed["metric"] = experiment.metrics[0]
        fixed["pool"] = experiment.pool
        fixed["tolerated"] = experiment.tolerated
        if is_live(experiment):
            fixed["fpr"] = percent(parse_rate(experiment.fpr))
        unset = (None, NONE, MATCHED)
        return [f"{_name(axis)} {value}" for axis, value in fixed.items() if value not in unset]

    def table(self, figures: list[Figure]) -> Table:
        grid: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for figure in figures:
            row = tuple(str(figure.axes[axis]) for axis in self._rows)
            grid[row][label(figure.axes, self._columns, "\n")] = str(figure)
        headings = list(dict.fromkeys(heading for row in grid.values() for heading in row))
        rows = [[*row, *(cells.get(h, ABSENT) for h in headings)] for row, cells in grid.items()]
        header = [*map(_name, self._rows), *headings]
        return Table(self._experiment.title, self.caption(), header, rows, len(self._rows))

    def drawings(
        self, figures: list[Figure], cells: Callable[[], Iterator[CellResult]]
    ) -> list[plots.Plot]:
        kind, title = self._experiment.plot, self._experiment.title
        if kind is None:
            return []
        if kind == "line":
            return [self._lines(figures)]
        caption = self.caption(repeated=False)
        first_seed = self._axes["seed"][0]
        firsts = [
            result
            for result in cells()
            if result.cell.seed == first_seed and result.cell.resample == 0
        ]
        if kind == "scatter":
            first_method = self._axes["method"][0]
            return [
                self._scatter(result, caption)
                for result in firsts
                if result.cell.method == first_method
            ]
        samples = {}
        for result in firsts:
            name = label(result.cell._asdict(), self._varying or ["method"])
            samples[name] = result.scores[: result.count], result.member[: result.count]
        if kind == "roc":
            return [plots.roc_curves(plots.Plot(title, caption), samples)]
        return [
            plots.histogram(plots.Plot(f"{title}: {name}", caption), scores, member, "Score")
            for name, (scores, member) in samples.items()
            if len(scores)
        ]

    def _scatter(self, first: CellResult, caption: str) -> plots.Plot:
        """Plots one cell's scores against those that the experiment's second method gives."""
        second = first.changed(method=self._axes["method"][1])
        count = min(first.count, second.count)
        columns = {
            f"{result.cell.method} score": result.scores[:count] for result in (first, second)
        }
        title = self._experiment.title
        other_axes = [axis for axis in self._varying if axis != "method"]
        if place := label(first.cell._asdict(), other_axes):
            title = f"{title}: {place}"
        return plots.scatter(plots.Plot(title, caption), columns, first.member[:count])

    def quotas(self, cells: Iterator[CellResult]) -> tuple[Table, list[dict[str, Any]]]:
        """Gives the table of the largest safe quotas, and its rows as they go in report.json."""
        groups: defaultdict[tuple[str, str], list[CellResult]] = defaultdict(list)
        for result in cells:
            if result.cell.limit == self._axes["limit"][0]:
                groups[result.cell.target, result.cell.defence].append(result.changed(limit=NONE))
        documents, rows = [], []
        for (target, defence), runs in groups.items():
            quota, worst = largest_quota(runs) or (None, None)
            set_by = f"{worst.cell.method} on {worst.cell.ranking}" if worst else None
            documents.append(
                {"target": target, "defence": defence, "quota": quota, "set_by": set_by}
            )
            shown = "no run passed it" if quota is None else f"{quota:,}"
            rows.append([target, defence, shown, set_by or ABSENT])
        caption = (
            f"The most queries with which no tested method identifies more than "
            f"{self._experiment.tolerated:,} members, on any of these targets. It holds for one "
            "client; more keys, or a stronger method, get further."
        )
        title = f"{self._experiment.title}: largest quota"
        return Table(title, caption, ["target", "defence", "quota", "set by"], rows, 2), documents

    def _lines(self, figures: list[Figure]) -> plots.Plot:
        across = [axis for axis in self._columns if axis != "metric"] or ["metric"]
        apart = list(self._rows)  # the axes that tell one line from another
        if len(self._experiment.metrics) > 1:
            apart.append("metric")
        apart = [axis for axis in dict.fromkeys(apart) if axis not in across] or ["target"]
        series: defaultdict[str, list[float]] = defaultdict(list)
        for figure in figures:
            series[label(figure.axes, apart)].append(
                math.nan if figure.mean is None else figure.mean
            )
        ticks = list(dict.fromkeys(label(figure.axes, across) for figure in figures))
        measured = "" if across == ["metric"] else ", ".join(self._experiment.metrics)
        plot = plots.Plot(self._experiment.title, "The means of the table above.")
        return plots.lines(plot, ticks, series, ", ".join(map(_name, across)), measured)


def _name(axis: str) -> str:
    return axis.replace("_", " ")
