"""Advances many records' searches together, so that one request carries probes of many."""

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
from leakgauge.targets.base import nothing_pending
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
    """One record's search, with the probes that it is waiting to have answered."""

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
        self._search = search
        self._target = target
        self._records = records
        self._auxiliary = auxiliary
        self._seed = seed
        self._spec = target.description.spec
        self._kind = self._spec.kind
        dimensions = math.prod(self._spec.shape)
        self._worst = search.max_queries(dimensions)  # for one record
        probe_bytes = 8 * dimensions * search.widest_block
        self._together = min(MAX_TOGETHER, _MAX_PROBE_BYTES // probe_bytes + 1)
        self._labels = records.columns_in(self._spec.classes, "the target's")
        self._outcomes = SearchOutcomes.blank(len(records), search.trace_length)
        self._waiting: deque[_Walker] = deque()
        self._started = 0
        self._running = 0
        self._reserved = 0  # the queries that the running searches may still send
        self._unsent = target.remaining  # the allowance, less what has been sent
        self._answered = target.queries
        self._is_quiet = False  # whether a monitor is watching, and has raised no alarm yet
        self.queries = np.zeros(len(records), int)
        self.decided_at = np.zeros(len(records), int)

    def run(self, advance: Advance) -> SearchOutcomes:
        """Searches, and gives the leading records' outcomes: all, unless the queries ran out."""
        with threadpool_limits(1, user_api="blas"):
            batch = self._next_batch()
            pending = self._sender(batch)()
            while batch:
                following = self._next_batch()
                send = self._sender(following)
                if self._target.overlaps and not self._is_quiet:
                    coming = send()
                    reply = pending()
                else:
                    # The next request is ready to leave, so the target works while this is read.
                    reply = pending()
                    coming = send()
                advance(self._deliver(batch, reply))
                batch, pending = following, coming
                if not batch:  # every search was waiting for the reply that has just come
                    batch = self._next_batch()
                    pending = self._sender(batch)()
        # A record is decided once those ranked above it are, as with one query a record.
        np.maximum.accumulate(self.decided_at, out=self.decided_at)
        unfinished = np.flatnonzero(self._outcomes.endings == Ending.UNFINISHED)
        return self._outcomes.take(slice(unfinished.min(initial=len(self._records))))

    def _next_batch(self) -> list[_Walker]:
        """Takes enough walkers to fill a request. A block is sent whole or not at all."""
        if self._target.is_spent:
            return []
        self._start_more()
        batch: list[_Walker] = []
        rows = 0
        room = self._target.description.batch_rows
        # With two requests in flight, each carries half of the searches.
        half = max(_MIN_SHARED, math.ceil(self._running / 2))
        while self._waiting and (len(batch) < half or not self._target.overlaps):
            more = rows + len(self._waiting[0].probes)
            if more > self._unsent or (batch and more > room):
                break
            batch.append(self._waiting.popleft())
            rows = more
        self._unsent -= rows
        self._reserved -= rows
        return batch

    def _start_more(self) -> None:
        """Starts as many further searches as the monitor, the memory and the budget allow."""
        self._is_quiet = self._target.watch.is_quiet(self._answered)
        together = self._together
        if self._is_quiet:
            finished = self._started - self._running
            together = min(together, 1 + finished // _FINISHED_FOR_EACH)
        while self._started < len(self._records) and self._running < together:
            if self._running and self._reserved + self._worst > self._unsent:
                break
            self._waiting.append(self._start(self._started))
            self._started += 1
            self._running += 1
            self._reserved += self._worst

    def _start(self, row: int) -> _Walker:
        records, auxiliary = self._records, self._auxiliary
        name = str(records.ids[row])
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

    def _true_labels(self, batch: list[_Walker]) -> Array:
        """The label of the record that each of the batch's probes comes from."""
        labels = self._labels[[walker.row for walker in batch]]
        return np.repeat(labels, [len(walker.probes) for walker in batch])

    def _sender(self, batch: list[_Walker]) -> Callable[[], Pending]:
        """Makes a batch's request ready, and gives the function that sends it."""
        if not batch:
            return lambda: nothing_pending
        blocks = [walker.space.to_inputs(walker.probes) for walker in batch]
        inputs = np.concatenate(blocks, dtype=self._kind.dtype).reshape(-1, *self._spec.shape)
        endpoint = self._search.endpoint
        labels = self._true_labels(batch) if endpoint == "gradient" else None
        return partial(self._target.begin, endpoint, inputs, labels)

    def _feedback(self, reply: Reply, labels: Array) -> Feedback:
        """What a reply says of all its probes. A gradient is still of the model's own inputs."""
        outputs = reply[0]
        if self._search.endpoint == "label":
            return Feedback(outputs != labels, confidence=np.empty(0))
        wrong = outputs.argmax(axis=1) != labels
        if self._search.endpoint == "score":
            floor = self._target.description.disclosure.floor
            return Feedback(wrong, confidence(outputs, labels, floor))
        gradients = reply[1].reshape(len(labels), math.prod(self._spec.shape))
        return Feedback(wrong, confidence_from_logits(outputs, labels), gradients)

    def _deliver(self, batch: list[_Walker], reply: Reply) -> int:
        """Hands each search its answers, and gives the number of searches that ended."""
        answered = len(reply[0])
        wrong, confidences, gradients = self._feedback(reply, self._true_labels(batch)[:answered])
        were_running = self._running
        end = 0
        for walker in batch:
            start, end = end, end + len(walker.probes)
            if end > answered:  # the queries ran out
                self.queries[walker.row] += answered - start
                break
            self.queries[walker.row] += end - start
            gradient = None if gradients is None else walker.space.moving(gradients[start:end])
            feedback = Feedback(wrong[start:end], confidences[start:end], gradient)
            try:
                walker.probes = walker.walk.send(feedback)
            except StopIteration as ended:
                self._outcomes.put(walker.row, ended.value)
                self.decided_at[walker.row] = self._answered + end
                self._reserved -= self._worst - int(self.queries[walker.row])
                self._running -= 1
                continue
            # Single probes ride along with others' blocks, or they would fill no request.
            if self._target.overlaps and 2 * len(walker.probes) < self._search.widest_block:
                self._waiting.appendleft(walker)
            else:
                self._waiting.append(walker)
        self._answered += answered
        return were_running - self._running
