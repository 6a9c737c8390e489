"""Advance many records' searches together, so that one request carries probes of many."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from leakgauge.searches.base import Feedback, Record, Search, Walk, nowhere_to_go
from leakgauge.searches.outcomes import Ending, SearchOutcomes
from leakgauge.targets import BudgetedTarget, Pending, Reply
from leakgauge_models.common import Array, rng_for
from leakgauge_models.common.console import Advance
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.search_spaces import UnitSpace
from leakgauge_models.tasks.classification import confidence, confidence_from_logits

MAX_TOGETHER = 2000
_MAX_PROBE_BYTES = 2**29
_FINISHED_FOR_EACH = 10  # before an alarm, one more search may run for each so many that ended
_MIN_SHARED = 64  # searches in a request, below which halving it costs more than overlap saves


@dataclass(slots=True)
class _Walker:
    row: int
    space: UnitSpace
    walk: Walk
    probes: Array


class LockStep:
    """Runs one search on many records.

    Under a budget, a record starts only while the worst case of all that run still fits. Otherwise
    the budget would go to half-done searches, and only easy ones would finish.

    Until a watching monitor raises its first alarm, searches run nearly one after another. Started
    together, all would show themselves before any had learned anything.
    """

    def __init__(
        self,
        search: Search,
        target: BudgetedTarget,
        records: Dataset,
        auxiliary: Dataset | None,
        seed: int,
    ) -> None:
        self._search, self._target, self._seed = search, target, seed
        self._records, self._auxiliary = records, auxiliary
        self._spec, self._kind = target.description.spec, target.description.spec.kind
        dimensions = math.prod(self._spec.shape)
        self._worst = search.max_queries(dimensions)
        probe_bytes = 8 * dimensions * search.widest_block
        self._together = min(MAX_TOGETHER, _MAX_PROBE_BYTES // probe_bytes + 1)
        self._labels = records.columns_in(self._spec.classes, "the target's")
        self._outcomes = SearchOutcomes.blank(len(records), search.trace_length)
        self._waiting: deque[_Walker] = deque()
        self._started = self._running = self._reserved = 0
        self._unsent = target.remaining  # the allowance, less what has been sent
        self._answered, self._is_quiet = target.queries, False
        self.queries, self.decided_at = np.zeros((2, len(records)), int)

    def run(self, advance: Advance) -> SearchOutcomes:
        """Searches, and gives the leading records' outcomes: all, unless the queries ran out."""
        with threadpool_limits(1, user_api="blas"):
            batch = self._next_batch()
            pending = self._sender(batch)()
            while batch:
                send = self._sender(following := self._next_batch())
                if self._target.overlaps and not self._is_quiet:
                    coming, reply = send(), pending()
                else:
                    # The next request is ready to leave, so the target works while this is read.
                    reply, coming = pending(), send()
                advance(self._deliver(batch, reply))
                batch, pending = following, coming
                if not batch:
                    pending = self._sender(batch := self._next_batch())()
        # A record is decided once those ranked above it are, as with one query a record.
        np.maximum.accumulate(self.decided_at, out=self.decided_at)
        unfinished = np.flatnonzero(self._outcomes.endings == Ending.UNFINISHED)
        return self._outcomes.take(slice(unfinished.min(initial=len(self._records))))

    def _next_batch(self) -> list[_Walker]:
        """Takes enough walkers to fill a request. A block is sent whole or not at all."""
        if self._target.is_spent:
            return []
        self._is_quiet = self._target.watch.is_quiet(self._answered)
        finished, together = self._started - self._running, self._together
        if self._is_quiet:
            together = min(together, 1 + finished // _FINISHED_FOR_EACH)
        while self._started < len(self._records) and self._running < together:
            if self._running and self._reserved + self._worst > self._unsent:
                break
            self._waiting.append(self._start(self._started))
            self._started, self._running = self._started + 1, self._running + 1
            self._reserved += self._worst
        batch: list[_Walker] = []
        rows, room = 0, self._target.description.batch_rows
        half = max(_MIN_SHARED, math.ceil(self._running / 2))
        while self._waiting and (len(batch) < half or not self._target.overlaps):
            more = rows + len(self._waiting[0].probes)
            if more > self._unsent or (batch and more > room):
                break
            batch.append(self._waiting.popleft())
            rows = more
        self._unsent, self._reserved = self._unsent - rows, self._reserved - rows
        return batch

    def _start(self, row: int) -> _Walker:
        records, auxiliary, name = self._records, self._auxiliary, str(self._records.ids[row])
        space = self._kind.search_space(records.inputs(slice(row, row + 1))[0])
        if not len(space.origin):
            raise nowhere_to_go(name)

        def others() -> Iterator[Array]:
            if auxiliary is not None:
                pool = np.flatnonzero(auxiliary.y != records.y[row])
                random = rng_for(self._seed, "search start", name)
                while len(pool):
                    yield space.to_unit(auxiliary.inputs(random.choice(pool, 1))[0])

        record = Record(space.origin, space.grid, others(), self._seed, name)
        walk = self._search.walk(record)
        return _Walker(row, space, walk, next(walk))

    def _wanted(self, batch: list[_Walker]) -> Array:
        return np.repeat(self._labels[[w.row for w in batch]], [len(w.probes) for w in batch])

    def _sender(self, batch: list[_Walker]) -> Callable[[], Pending]:
        if not batch:
            return lambda: tuple
        inputs = np.concatenate(
            [w.space.to_inputs(w.probes) for w in batch], dtype=self._kind.dtype
        )
        endpoint = self._search.endpoint
        labels = self._wanted(batch) if endpoint == "gradient" else None
        return partial(self._target.begin, endpoint, inputs.reshape(-1, *self._spec.shape), labels)

    def _deliver(self, batch: list[_Walker], reply: Reply) -> int:
        """Hands each search its answers, and gives the number of searches that ended."""
        endpoint, wanted = self._search.endpoint, self._wanted(batch)[: len(reply[0])]
        scaled = wrong = (reply[0] if endpoint == "label" else reply[0].argmax(axis=1)) != wanted
        if endpoint == "score":
            scaled = confidence(reply[0], wanted, self._target.description.disclosure.floor)
        elif endpoint == "gradient":
            scaled = confidence_from_logits(reply[0], wanted)
            gradients = reply[1].reshape(len(wanted), math.prod(self._spec.shape))
        running, end = self._running, 0
        for walker in batch:
            start, end = end, end + len(walker.probes)
            if end > len(wanted):
                self.queries[walker.row] += len(wanted) - start
                break
            self.queries[walker.row] += end - start
            moving = walker.space.moving(gradients[start:end]) if endpoint == "gradient" else None
            seen = Feedback(wrong[start:end], scaled[start:end], moving)
            try:
                walker.probes = walker.walk.send(seen)
                # Single probes ride along with others' blocks, or they would fill no request.
                is_small = 2 * len(walker.probes) < self._search.widest_block
                goes_first = is_small and self._target.overlaps
                (self._waiting.appendleft if goes_first else self._waiting.append)(walker)
            except StopIteration as ended:
                self._outcomes.put(walker.row, ended.value)
                self.decided_at[walker.row] = self._answered + end
                self._reserved -= self._worst - int(self.queries[walker.row])
                self._running -= 1
        self._answered += len(wanted)
        return running - self._running
