"""One request's step through a client's counts: which limits it passes, and where it is cut."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from leakgauge_service.monitor.counts import Counts
from leakgauge_service.monitor.design import (
    ALL_CLIENTS_RULE,
    NEAR_DUPLICATES,
    RISKY_RECORDS,
    TRAINING_RECORDS,
    Design,
    ShareTests,
)
from leakgauge_service.monitor.sequential import BLOCK, NoisyTest

QUIET_SECONDS = 3600  # after a sequential alarm


@dataclass
class Tally:
    """The Step of one request. It may be taken again, so it changes only the counts and itself.

    Afterwards `rows` is how many rows may be answered, and `block` is any rule that has blocked the
    client. In a dry run every row may be, and `block` is any rule that would newly have blocked
    it. `passed` has the row, from 1, that passed each rule's limit, or 0 where none did.
    `members_exposed` is the sum of the risks of its first matches.
    """

    design: Design
    now: float
    blocking_rules: list[str]
    tests: ShareTests | None
    sent: int  # rows
    counted: dict[str, Sequence[int]]  # the rows that each rule's rate counts, in order
    matched: Sequence[int]  # the rows that match a training record, exactly or nearly
    first_rows: dict[int, int]  # of each record that was matched, where first matches count

    def __call__(self, own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
        self.rows = self._block_row = self.sent
        self.block = ""
        self.passed: dict[str, int] = {}
        self.members_exposed = 0.0
        if own.blocked_by in self.blocking_rules and not self.design.is_dry_run:
            self.rows = 0
            return ()
        own.time = pooled.time = self.now
        if own.would_block_by and not self.design.is_dry_run:
            own.windows.pop(NEAR_DUPLICATES, None)  # or the dry run's would bring a block at once
        self._rates_passed(own)
        if NEAR_DUPLICATES in self.blocking_rules and self.passed[NEAR_DUPLICATES]:
            self._block_at(self.passed[NEAR_DUPLICATES], NEAR_DUPLICATES)
        weights = self._weights_by_row(unseen)
        if TRAINING_RECORDS in self.blocking_rules:
            assert self.tests is not None and self.tests.noisy is not None
            self._count_first_matches(own, self.tests.noisy, weights)
        if self.design.is_dry_run:
            self._keep_mark(own)
        else:
            self._keep_block(own)
        for rule, rate in self.design.rates.items():
            own.add(rule, rate, self.now, bisect_left(self.counted[rule], self.rows))
        counted = [record for record in unseen if self.first_rows[record] < self.rows]
        if self.tests is None or not self.tests.are_weighed:
            self._test_shares(own, pooled, self.matched[: bisect_left(self.matched, self.rows)])
        else:
            self._weigh_matches(own, pooled, counted, weights)
        return counted

    def _weights_by_row(self, unseen: set[int]) -> list[float]:
        """Gives each query the weight of the heaviest record that it is the first to match, or 0.

        So one record changes the weight of one query, by at most 1.
        """
        by_record = self.design.weights
        by_row = [0.0] * self.sent
        for record, row in self.first_rows.items():
            by_row[row] = max(by_row[row], by_record[record] * (record in unseen))
        return by_row

    def _weigh_matches(
        self, own: Counts, pooled: Counts, counted: list[int], weights: list[float]
    ) -> None:
        """Adds first matches to the members exposed, and matches to the alarms' tests by risk.

        `weights` are those of the first matches, by row.
        """
        by_record = self.design.weights
        self.members_exposed = round(sum(map(by_record.__getitem__, counted), 0.0), 3)
        own.members_exposed = round(own.members_exposed + self.members_exposed, 3)
        # A record that an earlier request matched weighs again here. A client may learn more the
        # second time: a score after a label, the record itself after a copy, or a mean under noise.
        # These include a row for the place that stands for no record, so there is always work.
        heaviest: dict[int, float] = {}
        for record, row in self.first_rows.items():
            heaviest[row] = max(heaviest.get(row, 0.0), by_record[record])
        rows = sorted(heaviest)
        rows = rows[: bisect_left(rows, self.rows)]
        self._test_shares(own, pooled, rows, [heaviest[row] for row in rows])
        risks = [weights[row] for row in rows]
        test = self.design.risk_test
        assert test is not None
        own.risk_sum, self.passed[RISKY_RECORDS] = test.advance(own.risk_sum, rows, risks)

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

    def _count_first_matches(self, own: Counts, test: NoisyTest, weights: list[float]) -> None:
        """Adds the queries' weights to their groups, and each full group to the noisy sum."""
        if own.is_from_dry_run and not self.design.is_dry_run:
            # The dry run's records count once more now, and must not count twice towards a block.
            own.queries = own.first_matches = 0
            own.noisy_sum = 0.0
        own.is_from_dry_run = self.design.is_dry_run
        start = 0
        while start < self.rows:
            end = min(self.rows, start + BLOCK - own.queries)
            own.queries += end - start
            own.first_matches += sum(weights[start:end])
            if own.queries == BLOCK:
                own.noisy_sum = test.advance(own.noisy_sum, own.first_matches)
                own.queries = own.first_matches = 0
                if own.noisy_sum > test.limit:
                    self._block_at(end, TRAINING_RECORDS)
                    own.noisy_sum = 0.0
            start = end

    def _test_shares(
        self,
        own: Counts,
        pooled: Counts,
        matched: Sequence[int],
        weights: list[float] | None = None,
    ) -> None:
        """Advances the alarm's test, for this client alone and for all clients together."""
        tests = self.tests
        if tests is None:
            return
        own.sums, passed_alone = tests.alone.advance(own.sums, matched, self.rows, weights)
        pooled_sums, passed_together = tests.pooled.advance(
            pooled.sums, matched, self.rows, weights
        )
        if TRAINING_RECORDS in self.design.rates:
            passed_alone = 0  # the configuration has put a rate in this test's place
        else:
            self.passed[TRAINING_RECORDS] = passed_alone
        # A client that has its own alarm is left out, or it would bring one on all the others.
        is_known = own.flagged_at is not None and self.now - own.flagged_at < QUIET_SECONDS
        if ALL_CLIENTS_RULE in self.design.rules and not is_known:
            # Likewise for what it has already added to their sums.
            pooled.sums = [0.0, 0.0] if passed_alone else pooled_sums
            is_its_own = 0 < passed_alone <= passed_together
            self.passed[ALL_CLIENTS_RULE] = 0 if is_its_own else passed_together
        if passed_alone:
            own.flagged_at = self.now
