"""One run's use of a target: split into requests, counted, and held within a budget."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from leakgauge.targets.alarm_watch import AlarmWatch
from leakgauge.targets.base import Description, Pending, Reply, Target, Traffic
from leakgauge.targets.errors import Blocked, QuotaSpent, Refused, ReplyLost, TargetFailed
from leakgauge_models.common import Array, joined

# Ends of a run that are results, and not failures.
_ENDS: dict[type, str] = {QuotaSpent: "quota", Blocked: "block"}


class BudgetedTarget:
    def __init__(
        self, target: Target, budget: int | None = None, description: Description | None = None
    ) -> None:
        self._target = target
        self.description = description or target.describe()
        self.traffic = Traffic()
        self.queries = self.tokens = 0
        self._task = self.description.spec.task
        self.unconfirmed = 0  # rows whose reply was lost; the service may have charged them
        caps = {"budget": budget, "quota": self.description.quota_remaining}
        self._cap, self.cap_name = min(
            (math.inf if cap is None else cap, name) for name, cap in caps.items()
        )
        self.failure: TargetFailed | None = None
        self.watch, self.overlaps = AlarmWatch(), False  # whether a search keeps two requests out
        self._in_flight = 0  # rows
        self.before_request: Callable[[], None] = lambda: None
        self.rechecked = 0  # of `queries`, those that tested whether the model had changed

    @property
    def remaining(self) -> float:
        """The queries that are neither spent nor in flight."""
        return max(0, self._cap - self.queries - self.unconfirmed - self._in_flight)

    @property
    def is_spent(self) -> bool:
        return self._cap <= self.queries + self.unconfirmed

    def ask(self, endpoint: str, inputs: Array, labels: Array | None = None) -> Reply:
        """Replies to the leading rows. There are fewer than asked only once nothing remains."""
        return self.begin(endpoint, inputs, labels)()

    def begin(self, endpoint: str, inputs: Array, labels: Array | None = None) -> Pending:
        """Starts an `ask` by sending its first request. Call the results in the same order."""

        def send(done: int) -> tuple[int, Pending]:
            if done == len(inputs):
                return 0, tuple
            self.before_request()
            count = int(min(self.description.rows_that_fit(inputs[done:]), self.remaining))
            if not count:
                return 0, tuple
            rows = slice(done, done + count)
            wanted = None if labels is None else labels[rows]
            self._in_flight += count
            return count, self._target.request(endpoint, inputs[rows], wanted, self.traffic)

        def finish(count: int, pending: Pending) -> Reply:
            parts, done = [self._no_reply(endpoint)], 0
            while count:
                try:
                    parts.append(pending())
                    answered = len(parts[-1][0])
                    self.queries, done = self.queries + answered, done + answered
                    self.count_tokens(parts[-1][0])
                except ReplyLost as lost:
                    self.unconfirmed += lost.lost_rows or count
                except TargetFailed as failure:
                    self.unconfirmed += (
                        0 if isinstance(failure, Refused) else failure.lost_rows or count
                    )
                    self.stop(failure)
                self._in_flight -= count
                count, pending = send(done)
            return tuple(joined(column) for column in zip(*parts, strict=True))

        return partial(finish, *send(0))

    def count_tokens(self, replies: Array) -> None:
        if (tokens := self._task.tokens(replies)) is not None:
            self.tokens += int(tokens.sum())

    def charge_recheck(self, queries: int, unconfirmed: int, tokens: int = 0) -> None:
        self.queries, self.rechecked = self.queries + queries, self.rechecked + queries
        self.unconfirmed, self.tokens = self.unconfirmed + unconfirmed, self.tokens + tokens

    def stop(self, failure: TargetFailed) -> None:
        if self.failure is None:
            self._cap, self.cap_name = 0, _ENDS.get(type(failure), "failure")
            self.failure = None if type(failure) in _ENDS else failure

    def _no_reply(self, endpoint: str) -> Reply:
        spec = self.description.spec
        if endpoint == "label":
            return (np.empty(0, np.int64),)
        outputs = np.empty((0, self._task.width), np.float32)
        return (outputs,) if endpoint == "score" else (outputs, np.empty((0, *spec.shape), "f4"))
