"""One request's step through a client's counts: which limits it passes, and where it is cut."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from leakgauge_service.monitor.counts import Counts
from leakgauge_service.monitor.design import (
    ALL_CLIENTS_RULE,
    NEAR_DUPLICATES,
    TRAINING_RECORDS,
    Design,
)
from leakgauge_service.monitor.sequential import BLOCK

QUIET_SECONDS = 3600  # after a sequential alarm


@dataclass
class Tally:
    """A Step. It leaves the `rows` to answer, any `block`, and the row that `passed` each rule."""

    design: Design
    now: float
    enforced: list[str]
    sent: int  # rows
    counted: dict[str, Sequence[int]]  # the rows that each rule's rate counts, in order
    matched: Sequence[int]  # the rows that match a training record, exactly or nearly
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
        own.lifts += bool(own.blocked_by)  # its rule is no longer enforced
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
        is_known = own.flagged_at is not None and self.now - own.flagged_at < QUIET_SECONDS
        if ALL_CLIENTS_RULE in self.design.rules and not is_known:
            pooled.sums = together
            self.passed[ALL_CLIENTS_RULE] = with_others * (with_others != alone)
        own.flagged_at = self.now if alone else own.flagged_at
