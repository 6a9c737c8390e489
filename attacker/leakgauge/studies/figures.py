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


_PROTOCOLS = {
    "deployed": "Deployed protocol: the plain selection, with thresholds set without the truth.",
    "paper": "Paper protocol: as many members as non-members, with thresholds in hindsight.",
}


class ExperimentTables:
    def __init__(self, study: Study, experiment: Experiment) -> None:
        self._experiment, self._axes = experiment, study.axes(experiment)
        self._varying = [axis for axis in AXES if len(self._axes[axis]) > 1]
        self._columns = [*experiment.columns]
        if "metric" not in self._columns and len(experiment.metrics) == 1:
            self._rows = [axis for axis in self._varying if axis not in self._columns]
        else:
            self._rows = [a for a in [*self._varying, "metric"] if a not in self._columns]

    def caption(self, repeated: bool = True) -> str:
        experiment, axes = self._experiment, self._axes
        fixed = {axis: axes[axis][0] for axis in AXES if axis not in (*self._varying, "protocol")}
        fixed |= {"metric": experiment.metrics[0] if len(experiment.metrics) == 1 else None}
        fixed |= {"pool": experiment.pool, "tolerated": experiment.tolerated}
        if is_live(experiment):
            fixed["fpr"] = percent(parse_rate(experiment.fpr))
        named = [f"{_name(a)} {v}" for a, v in fixed.items() if v not in (None, NONE, MATCHED)]
        parts = [experiment.caption, *(_PROTOCOLS[name] for name in axes["protocol"])]
        parts += [f"With {', '.join(named)}."] if named else []
        counts = {"targets": len(axes["seed"]), "resamples": experiment.resamples}
        if over := " and ".join(f"{n} {name}" for name, n in counts.items() if n > 1):
            parts.append(f"Mean ± deviation over {over}." if repeated else "The first repeat only.")
        return " ".join(filter(None, parts))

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
        caption, first_seed = self.caption(repeated=False), self._axes["seed"][0]
        firsts = [e for e in cells() if e.cell.seed == first_seed and e.cell.resample == 0]
        named = {label(e.cell._asdict(), self._varying or ["method"]): e for e in firsts}
        shown = {name: (e.scores[: e.count], e.member[: e.count]) for name, e in named.items()}
        if kind == "roc":
            return [plots.roc_curves(plots.Plot(title, caption), shown)]
        if kind == "histogram":
            return [
                plots.histogram(plots.Plot(f"{title}: {name}", caption), *shown[name], "Score")
                for name in shown
                if named[name].count
            ]
        drawn, others = [], [axis for axis in self._varying if axis != "method"]
        for across in (e for e in firsts if e.cell.method == self._axes["method"][0]):
            pair = across, across.changed(method=self._axes["method"][1])
            count = min(e.count for e in pair)
            columns = {f"{e.cell.method} score": e.scores[:count] for e in pair}
            name = ": ".join(filter(None, [title, label(across.cell._asdict(), others)]))
            drawn.append(plots.scatter(plots.Plot(name, caption), columns, across.member[:count]))
        return drawn

    def quotas(self, cells: Iterator[CellResult]) -> tuple[Table, list[dict[str, Any]]]:
        groups: defaultdict[tuple[str, str], list[CellResult]] = defaultdict(list)
        for result in cells:
            if result.cell.limit == self._axes["limit"][0]:
                groups[result.cell[:2]].append(result.changed(limit=NONE))
        documents, rows = [], []
        for (target, defence), runs in groups.items():
            quota, worst = largest_quota(runs) or (None, None)
            set_by = worst and f"{worst.cell.method} on {worst.cell.ranking}"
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
        apart = [*self._rows, *(["metric"] if len(self._experiment.metrics) > 1 else [])]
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
