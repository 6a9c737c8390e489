"""A study's cell: which records it is about, and its scores and costs, cut from a run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leakgauge.common.quantities import parse_rate
from leakgauge.evaluation.metrics import PAPER, balanced_order
from leakgauge.methods.base import spread
from leakgauge.runs.folder import Run
from leakgauge.studies.artifacts import Artifacts, TrainedTarget
from leakgauge.studies.file import Cell, Experiment, Size
from leakgauge.studies.jobs import Job, Live
from leakgauge.studies.run_store import RunStore
from leakgauge.thresholds.base import Threshold
from leakgauge_models.common import Array, rng_for

_RESAMPLE_STRIDE = 1_000_003  # keeps the seeds of resamples apart from those of targets
_SERVED_ACCURACY_RECORDS = 5000


@dataclass(frozen=True)
class Selection:
    """The candidates that a cell is about."""

    artifacts: Artifacts
    experiment: Experiment
    cell: Cell

    @property
    def target(self) -> TrainedTarget:
        return self.artifacts.target(self.cell.target, self.cell.seed)

    @property
    def ranking_pairs(self) -> int:
        return self.cell.ranking_pairs or self.cell.pairs

    @cached_property
    def size(self) -> Size:
        pool = self._pool()
        return Size.of(self.cell.size, len(self.target.member) if pool is None else len(pool))

    def order(self, trial: int = 0) -> Array:
        """All rows that the cell could select, in the order in which it would."""
        cell = self.cell
        seed = cell.seed + _RESAMPLE_STRIDE * (cell.resample + trial)
        rows = self.artifacts.order(
            cell.target, cell.ranking, cell.ranker, self.ranking_pairs, trial, seed
        )
        if (pool := self._pool()) is not None:
            rows = rows[np.isin(rows, pool)]
        if self.size.from_bottom:
            rows = rows[::-1]
        return rows[balanced_order(self.target.member[rows])] if cell.protocol == PAPER else rows

    def rows(self, trial: int = 0) -> Array:
        """The rows that the cell selects."""
        count = self.size.count
        if self.cell.protocol == PAPER:
            count -= count % 2  # as many members as non-members
        return self.order(trial)[:count]

    def places(self, count: int) -> slice:
        """Where the first `count` rows lie in the ranking."""
        return slice(-count, None) if self.size.from_bottom else slice(count)

    def _pool(self) -> Array | None:
        """Draws as many members as non-members. A smaller pool lies within a larger one."""
        if self.experiment.pool is None:
            return None
        member = self.target.member
        shuffled = rng_for(self.cell.seed, "study", "pool").permutation(len(member))
        return np.asarray(shuffled[balanced_order(member[shuffled])][: self.experiment.pool])


@dataclass(frozen=True)
class CellResult:
    """One cell's scores and costs, in its order, for the leading rows that its run scored."""

    selection: Selection
    store: RunStore
    live: bool

    @property
    def cell(self) -> Cell:
        return self.selection.cell

    @property
    def hindsight(self) -> bool:
        """Whether thresholds are chosen with the truth, as papers do."""
        return self.cell.protocol == PAPER

    def changed(self, **axes: Any) -> "CellResult":
        cell = self.cell._replace(**axes)
        return CellResult(replace(self.selection, cell=cell), self.store, self.live)

    @property
    def job(self) -> Job:
        cell, selection = self.cell, self.selection
        fpr = parse_rate(selection.experiment.fpr)
        job = Job(cell.target, cell.seed, cell.defence, cell.method, cell.pairs)
        job = self.store.setup.aimed(job, fpr)
        if not self.live:
            return job
        quota = selection.artifacts.study.limit(cell.limit).quota
        live = Live(
            ranking=cell.ranking,
            ranker=cell.ranker,
            ranking_pairs=selection.ranking_pairs,
            top=selection.size.count,
            fpr=fpr,
            quota=quota,
        )
        return job._replace(live=live)

    @property
    def accuracy_job(self) -> tuple[Job, Array]:
        """The run that asks for held-out records' labels, and those records."""
        cell, member = self.cell, self.selection.target.member
        held_out = np.flatnonzero(~member)
        rows = held_out[spread(len(held_out), _SERVED_ACCURACY_RECORDS)]
        return Job(cell.target, cell.seed, cell.defence, "correctness", cell.pairs), rows

    @property
    def run(self) -> Run:
        return self.store.runs[self.job]

    @cached_property
    def count(self) -> int:
        """The size of the cell's own selection."""
        return len(self.run.ids) if self.live else len(self.selection.rows())

    @cached_property
    def scores(self) -> Array:
        return self.column(self.run.scores)

    @cached_property
    def member(self) -> Array:
        return np.asarray(self.selection.target.member[self._rows])

    def column(self, values: Array) -> Array:
        """One of the run's columns, in the cell's order."""
        return np.asarray(values[self._places])

    def queries(self, count: int) -> int:
        """What the first `count` records would cost alone, set-up included."""
        return self.run.cost.setup_queries + int(self.run.queries[self._places[:count]].sum())

    def flags(self, count: int, fpr: float | None) -> Array | None:
        """Flags the first `count` without the truth: at `fpr`, or with None for best accuracy."""
        if self.live and fpr is not None and count == self.count:
            return self.run.flagged
        return self._threshold(count, fpr).flags(self.scores[:count])

    def _threshold(self, count: int, fpr: float | None) -> Threshold:
        cell, places = self.cell, self.selection.places(count)
        calibrator = self.store.setup.calibrator(self.job)
        rankers = self.store.setup.rankers(
            self.job, cell.ranking, cell.ranker, self.selection.ranking_pairs
        )
        if fpr is None:
            return calibrator.balancing_threshold(cell.ranking, rankers, places)
        return calibrator.threshold(cell.ranking, rankers, places, fpr)

    @cached_property
    def _rows(self) -> Array:
        return self.selection.order()[: len(self._places)]

    @cached_property
    def _places(self) -> Array:
        """Where the cell's rows stand in the run, up to the first that the run did not score."""
        places = self.store.places(self.job)[self.selection.order()]
        return np.asarray(places[: np.flatnonzero(places < 0).min(initial=len(places))])
