"""What a method examines: the target, or a reference standing in for it.

A method is written once, against `Subject`. The target's answers cost queries; a reference's are
stored or worked out offline. Results cover the leading rows: all, unless the queries ran out.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leakgauge.searches.base import Outcomes, Search
from leakgauge.searches.lock_step import LockStep
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge.targets.reply_cache import ReplyCache
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.console import Advance
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ModelSpec
from leakgauge_models.tasks.disclosure import Disclosure


class Oracle(Protocol):
    @property
    def spec(self) -> ModelSpec: ...

    @property
    def disclosure(self) -> Disclosure: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def labels(self) -> Array:
        """Each candidate's label [N], as a column of this model's output."""

    def probabilities(self, rows: Array, views: int = 1) -> Array:
        """[rows, views, classes]."""

    def auxiliary_probabilities(self, auxiliary: Dataset) -> Array:
        """[records, classes]. For the target, these are set-up queries."""

    def search(self, search: Search, rows: Array, seed: int) -> Outcomes: ...


class SetUpUnfinished(LeakgaugeError):
    """The queries ran out before any record could be scored."""


@dataclass
class RecordCosts:
    """What each candidate cost."""

    queries: Array  # [N]
    decided_at: Array  # [N]: the run's query count when the record's last reply came
    seconds: float = 0.0


class TargetOracle:
    def __init__(
        self,
        target: BudgetedTarget,
        records: Dataset,
        auxiliary: Dataset | None,
        bought: ReplyCache | None = None,
    ) -> None:
        self._target, description = target, target.description
        self._bought = bought or ReplyCache(description)
        self.advance: Advance = lambda _: None
        self._records = records.shaped_for(description.spec, "The target")
        self._auxiliary = auxiliary and auxiliary.shaped_for(description.spec, "The target")
        self.spec, self.disclosure = description.spec, description.disclosure
        self.fingerprint = description.fingerprint
        self.labels = records.columns_in(self.spec.classes, "the target's")
        self.costs = RecordCosts(np.zeros(len(records), int), np.zeros(len(records), int))

    def probabilities(self, rows: Array, views: int = 1) -> Array:
        def all_views(part: Array) -> Array:
            inputs = self._records.inputs(part)
            stacked = np.stack(
                [self._records.kind.view(inputs, number) for number in range(views)], axis=1
            )
            return stacked.reshape(-1, *self.spec.shape)

        before = self._target.queries
        replies, charged = self._score(rows, all_views, views, self.advance)
        paid = np.bincount(np.flatnonzero(charged) // views, minlength=len(rows))
        self.costs.queries[rows] += paid
        self.costs.decided_at[rows] = before + paid.cumsum()
        whole = len(replies) // views
        return replies[: whole * views].reshape(whole, views, len(self.spec.classes))

    def auxiliary_probabilities(self, auxiliary: Dataset) -> Array:
        auxiliary = auxiliary.shaped_for(self.spec, "The target")
        replies, _ = self._score(np.arange(len(auxiliary)), auxiliary.inputs, 1, lambda _: None)
        if len(replies) < len(auxiliary):
            raise SetUpUnfinished("The queries ran out during set-up.")
        return replies

    def search(self, search: Search, rows: Array, seed: int) -> Outcomes:
        with self._timed():
            walks = LockStep(search, self._target, self._records.take(rows), self._auxiliary, seed)
            outcomes = walks.run(self.advance)
        self.costs.queries[rows] += walks.queries
        self.costs.decided_at[rows] = walks.decided_at
        return outcomes

    def _score(
        self, rows: Array, inputs_of: Callable[[Array], Array], views: int, advance: Advance
    ) -> tuple[Array, Array]:
        """Replies, and a mask of those that cost a query."""
        step = max(1, self._target.description.batch_rows // views)
        parts = [(np.empty((0, len(self.spec.classes)), np.float32), np.empty(0, bool))]
        with self._timed():
            for part in (rows[start : start + step] for start in range(0, len(rows), step)):
                parts.append(self._bought.score(self._target, inputs_of(part), views))
                advance(len(part))
                if len(parts[-1][0]) < views * len(part):
                    break
        replies, charged = map(np.concatenate, zip(*parts, strict=True))
        return replies, charged

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.costs.seconds += time.perf_counter() - started
