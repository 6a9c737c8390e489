"""Which records a cell is about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakgauge.evaluation.protocols import PAPER, balanced_order
from leakgauge.studies.artifacts import Artifacts, TrainedTarget
from leakgauge.studies.file import Cell, Experiment, Size
from leakgauge_models.common import Array, rng_for

_RESAMPLE_STRIDE = 1_000_003


@dataclass(frozen=True)
class Selection:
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
        cell, lot = self.cell, self.cell.seed + _RESAMPLE_STRIDE * (self.cell.resample + trial)
        rows = self.artifacts.order(
            cell.target, cell.ranking, cell.ranker, self.ranking_pairs, trial, lot
        )
        if (pool := self._pool()) is not None:
            rows = rows[np.isin(rows, pool)]
        if self.size.from_bottom:
            rows = rows[::-1]
        return rows[balanced_order(self.target.member[rows])] if cell.protocol == PAPER else rows

    def rows(self, trial: int = 0) -> Array:
        count = self.size.count
        return self.order(trial)[: count - count % 2 if self.cell.protocol == PAPER else count]

    def places(self, count: int) -> slice:
        """Where the first `count` rows lie in the ranking."""
        return slice(-count, None) if self.size.from_bottom else slice(count)

    def _pool(self) -> Array | None:
        """Draws as many members as non-members. A smaller pool lies within a larger one."""
        if self.experiment.pool is None:
            return None
        member = self.target.member
        shuffled = rng_for(self.cell.seed, "study", "pool").permutation(len(member))
        pool: Array = shuffled[balanced_order(member[shuffled])][: self.experiment.pool]
        return pool
