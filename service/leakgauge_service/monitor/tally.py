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
    """The Step of one request. It may be taken again, so it changes only the counts and itself.

    Afterwards `rows` is how many rows may be answered, and `block` is any rule that has blocked the
    client. In a dry run every row may be, and `block` is any rule that would newly have blocked
    it. `passed` has the row, from 1, that passed each rule's limit, or 0 where none did.
    """

    design: Design
    now: float
    blocking_rules: list[str]
    sent: int  # rows
    counted: dict[str, Sequence[int]]  # the rows that each rule's rate counts, in order
    matched: Sequence[int]  # the rows that match a training record, exactly or nearly
    first_rows: dict[int, int]  # of each record that was matched, where that can block

    def __call__(self, own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
        self.rows = self._block_row = self.sent
        self.block = ""
        self.passed: dict[str, int] = {}
        if own.blocked_by in self.blocking_rules and not self.design.is_dry_run:
            self.rows = 0
            return ()
        own.time = pooled.time = self.now
        self._rates_passed(own)
        if NEAR_DUPLICATES in self.blocking_rules and self.passed[NEAR_DUPLICATES]:
            self._block_at(self.passed[NEAR_DUPLICATES], NEAR_DUPLICATES)
        if TRAINING_RECORDS in self.blocking_rules:
            self._count_first_matches(own, unseen)
        if self.design.is_dry_run:
            self._keep_mark(own)
        else:
            self._keep_block(own)
        for rule, rate in self.design.rates.items():
            own.add(rule, rate, self.now, bisect_left(self.counted[rule], self.rows))
        self._test_shares(own, pooled)
        return [record for record in unseen if self.first_rows[record] < self.rows]

    def _block_at(self, rows: int, rule: str) -> None:
        """Ends the request after so many rows, unless this is a dry run."""
        if rows > self._block_row:  # a dry run goes on past its first block
            return
        self._block_row = rows
        self.block = rule
        if not self.design.is_dry_run:
            self.rows = rows

    def _keep_block(self, own: Counts) -> None:
        if own.blocked_by:  # by a rule that is not enforced here, so that block is lifted
            own.lifts += 1
        own.blocked_by = self.block
        own.would_block_by = ""

    def _keep_mark(self, own: Counts) -> None:
        """Marks a client the first time that it would be blocked. A real block is left as it is."""
        if own.would_block_by in self.blocking_rules:
            self.block = ""
        else:
            own.would_block_by = self.block
            own.would_block_time = self.now

    def _rates_passed(self, own: Counts) -> None:
        for rule, rate in self.design.rates.items():
            rows = self.counted[rule]
            room = own.room(rule, rate, self.now)
            self.passed[rule] = rows[room] + 1 if room < len(rows) else 0

    def _count_first_matches(self, own: Counts, unseen: set[int]) -> None:
        """Counts each query once, however many records it is the first to match."""
        test = self.design.noisy_test
        assert test is not None
        is_first = [False] * self.sent
        for record, row in self.first_rows.items():
            is_first[row] |= record in unseen
        start = 0
        while start < self.rows:
            end = min(self.rows, start + BLOCK - own.queries)
            own.queries += end - start
            own.first_matches += sum(is_first[start:end])
            if own.queries == BLOCK:
                own.noisy_sum = test.advance(own.noisy_sum, own.first_matches)
                own.queries = own.first_matches = 0
                if own.noisy_sum > test.limit:
                    self._block_at(end, TRAINING_RECORDS)
                    # Or the end of a dry run would block the client for what it did during it.
                    own.noisy_sum = 0.0
            start = end

    def _test_shares(self, own: Counts, pooled: Counts) -> None:
        """Advances the alarm's test, for this client alone and for all clients together."""
        test = self.design.share_test
        if test is None:
            return
        matched = self.matched[: bisect_left(self.matched, self.rows)]
        own.sums, passed_alone = test.advance(own.sums, matched, self.rows)
        pooled_sums, passed_together = test.advance(pooled.sums, matched, self.rows)
        if TRAINING_RECORDS in self.design.rates:
            passed_alone = 0  # the configuration has put a rate in this test's place
        else:
            self.passed[TRAINING_RECORDS] = passed_alone
        # A client that has its own alarm is left out, or it would bring one on all the others.
        is_known = own.flagged_at is not None and self.now - own.flagged_at < QUIET_SECONDS
        if ALL_CLIENTS_RULE in self.design.rules and not is_known:
            pooled.sums = pooled_sums
            self.passed[ALL_CLIENTS_RULE] = (
                0 if passed_together == passed_alone else passed_together
            )
        if passed_alone:
            own.flagged_at = self.now
