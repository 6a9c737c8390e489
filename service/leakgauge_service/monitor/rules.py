"""Counts a request under each rule, raises alarms, and blocks.

A client must not learn from its replies, or from their timing, whether a query matched. So each
step here does the same work either way, and alarms are announced later, by the metrics.
"""

import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from leakgauge_models.common import Array
from leakgauge_service.log.query_log import Entry, QueryLog
from leakgauge_service.monitor.count_store import ALL_CLIENTS, MAX_CLIENTS, CountStore
from leakgauge_service.monitor.counts import Counts
from leakgauge_service.monitor.design import (
    ALL_CLIENTS_RULE,
    NEAR_DUPLICATES,
    TRAINING_RECORDS,
    VOLUME,
    Design,
)
from leakgauge_service.monitor.near_duplicates import Recent
from leakgauge_service.monitor.sequential import BLOCK
from leakgauge_service.monitor.training_records import Matches
from leakgauge_service.refusals import Outcome, Refusal

if TYPE_CHECKING:
    from redis import Redis

_MAX_RUNS, _QUIET_SECONDS = 64, 3600


@dataclass
class _Watched:
    recent: Recent
    raised: dict[tuple[str, str], float] = field(default_factory=dict)  # by rule and run


@dataclass
class _Request:
    """One request's step through the counts."""

    design: Design
    now: float
    enforced: list[str]
    sent: int  # rows
    counted: dict[str, Sequence[int]]  # the rows that each rule's rate counts, in order
    matched: list[int]  # the rows that match a training record, exactly or nearly
    first_rows: dict[int, int]  # of each record that was matched, where that can block

    def __call__(self, own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
        self.rows, self.block, self.passed = self.sent, "", dict[str, int]()
        if own.blocked_by in self.enforced:
            self.rows = 0
            return ()
        own.time = pooled.time = self.now
        self._rates_passed(own)
        if NEAR_DUPLICATES in self.enforced and self.passed[NEAR_DUPLICATES]:
            self.rows, self.block = self.passed[NEAR_DUPLICATES], NEAR_DUPLICATES
        if TRAINING_RECORDS in self.enforced:
            self._count_first_matches(own, unseen)
        own.blocked_by = self.block
        for rule, rate in self.design.rates.items():
            own.add(rule, rate, self.now, bisect_left(self.counted[rule], self.rows))
        self._test_shares(own, pooled)
        return [record for record in unseen if self.first_rows[record] < self.rows]

    def _rates_passed(self, own: Counts) -> None:
        for rule, rate in self.design.rates.items():
            rows, room = self.counted[rule], own.room(rule, rate, self.now)
            self.passed[rule] = rows[room] + 1 if room < len(rows) else 0

    def _count_first_matches(self, own: Counts, unseen: set[int]) -> None:
        """Counts each query once, however many records it is the first to match."""
        test, start = self.design.noisy_test, 0
        assert test is not None
        is_first = [False] * self.sent
        for record, row in self.first_rows.items():
            is_first[row] |= record in unseen
        while start < self.rows:
            end = min(self.rows, start + BLOCK - own.queries)
            own.queries += end - start
            own.first_matches += sum(is_first[start:end])
            if own.queries == BLOCK:
                own.noisy_sum = test.advance(own.noisy_sum, own.first_matches)
                own.queries = own.first_matches = 0
                if own.noisy_sum > test.limit:
                    self.rows, self.block = end, TRAINING_RECORDS
            start = end

    def _test_shares(self, own: Counts, pooled: Counts) -> None:
        if (test := self.design.share_test) is None:
            return
        matched = self.matched[: bisect_left(self.matched, self.rows)]
        own.sums, alone = test.advance(own.sums, matched, self.rows)
        together, with_others = test.advance(pooled.sums, matched, self.rows)
        if TRAINING_RECORDS in self.design.rates:
            alone = 0
        else:
            self.passed[TRAINING_RECORDS] = alone
        # A client that has its own alarm is left out, or it would bring one on all the others.
        is_known = own.flagged_at is not None and self.now - own.flagged_at < _QUIET_SECONDS
        if ALL_CLIENTS_RULE in self.design.rules and not is_known:
            pooled.sums = together
            self.passed[ALL_CLIENTS_RULE] = with_others * (with_others != alone)
        own.flagged_at = self.now if alone else own.flagged_at


class Monitor:
    def __init__(self, design: Design, log: QueryLog, redis: "Redis | None" = None) -> None:
        self.design = design
        records = design.noisy_test and design.records
        self._store = CountStore(log, records.hashes if records else np.empty(0, np.uint64), redis)
        self._clients: OrderedDict[str, _Watched] = OrderedDict()
        self._raised_for_all: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def require_unblocked(self, client: str) -> None:
        if (rule := self._store.block_of(client)) and rule in self.design.enforced(client):
            raise blocked()

    def observe(self, entry: Entry, fingerprints: Array) -> dict[str, Sequence[int]]:
        """Writes counts, alarms and any block into `entry`, with the rows that may be answered.

        Gives the rows that each rule's rate counts. One client's calls must come one at a time.
        """
        design, watched, entry.rows = self.design, self._watch(entry.client), len(fingerprints)
        if not design.rules:
            return {}
        enforced, matches = design.enforced(entry.client), Matches([], [], {})
        counted: dict[str, Sequence[int]] = {VOLUME: range(entry.rows), NEAR_DUPLICATES: []}
        if NEAR_DUPLICATES in design.rules:
            points = design.project(fingerprints)
            counted[NEAR_DUPLICATES] = watched.recent.rows_near(points, design.near_distance or 0)
        if design.records is not None:
            matches = design.records.match(fingerprints)
        counted[TRAINING_RECORDS] = matches.exact
        first_rows = matches.first_rows if TRAINING_RECORDS in enforced else {}
        request = _Request(
            design, entry.time, enforced, entry.rows, counted, matches.near, first_rows
        )
        try:
            self._store.update(entry, entry.client, [*first_rows], request, sure=bool(enforced))
            if not request.rows:
                raise blocked()
        except Refusal:
            self.forget_queries(entry.client)
            raise
        if request.block:
            self.forget_queries(entry.client)
        entry.rows, entry.block = request.rows, request.block
        entry.near_duplicates = bisect_left(counted[NEAR_DUPLICATES], entry.rows)
        entry.training_record_hits = bisect_left(matches.exact, entry.rows)
        entry.training_record_near_matches = bisect_left(matches.near, entry.rows)
        for rule, row in request.passed.items():
            if 0 < row <= entry.rows and self._is_news(watched, rule, entry):
                entry.alarms[rule] = row
        return counted

    def forget_queries(self, client: str) -> None:
        """Drops a client's recent queries, or those that were refused would count as repeats."""
        self._watch(client).recent = Recent(self.design.config.recent_queries)

    def roll_back(self, entry: Entry) -> None:
        """Undoes the counts of a request that could not be logged."""
        for client in entry.counts.keys() - {ALL_CLIENTS}:
            self.forget_queries(client)
            self._store.forget(client)

    def blocks(self) -> dict[str, tuple[str, float]]:
        """The rule and the time of each block that is in force, by client."""
        return {
            client: (counts.blocked_by, counts.time)
            for client, counts in sorted(self._store.blocks().items())
            if counts.blocked_by in self.design.enforced(client)
        }

    def lift(self, entry: Entry, client: str) -> bool:
        """Lifts a block, if there is one. The records that the client matched stay matched."""

        def step(own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
            entry.block = f"lifted {client}" if own.blocked_by else ""
            if own.blocked_by:
                own.blocked_by, own.noisy_sum = "", 0.0
                own.windows.pop(NEAR_DUPLICATES, None)
            return ()

        if client in self.blocks():
            self._store.update(entry, client, [], step, sure=True)
        return bool(entry.block)

    def _is_news(self, watched: _Watched, rule: str, entry: Entry) -> bool:
        """Whether it is the run's first in a window. Each run's Exposure should show one."""
        rate, key = self.design.rates.get(rule), (rule, entry.run)
        raised = self._raised_for_all if rule == ALL_CLIENTS_RULE else watched.raised
        with self._lock:
            if entry.time - raised.get(key, -np.inf) < (
                rate.get_expiry() if rate else _QUIET_SECONDS
            ):
                return False
            raised[key] = entry.time
            if len(raised) > _MAX_RUNS:
                del raised[next(iter(raised))]
        return True

    def _watch(self, client: str) -> _Watched:
        with self._lock:
            if client not in self._clients:
                self._clients[client] = _Watched(Recent(self.design.config.recent_queries))
                if len(self._clients) > MAX_CLIENTS:
                    self._clients.popitem(last=False)
            self._clients.move_to_end(client)
            return self._clients[client]


def blocked() -> Refusal:
    return Refusal(Outcome.BLOCKED, "this client is blocked, until an operator lifts that")
