"""Cumulative-sum tests of whether a client matches more training records than honest ones do."""

import math
import secrets
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

import numpy as np

from leakgauge_models.common import Array

HORIZON = 100_000  # the queries within which a false-alarm rate holds
BLOCK = 32  # the queries that the NoisyTest counts together
# One sum looks for ten times the honest odds, and a slower one for probes under cover.
_ODDS = 10, 2.5
_SLACK_DEVIATIONS = 0.6
_STATES = 150  # of the Markov chain that stands for the noisy sum
_MIN_STEPS = 8
_random = secrets.SystemRandom()


class ShareTest:
    """The alarm's test. Two sums rise by each match's weight, and fall by a slack for each query.

    Neither goes below 0, and the alarm comes when either passes its limit. An honest client's
    matches are drawn at random from `weights`, which lie in [0, 1]. Without those, each weighs 1.
    """

    def __init__(
        self, honest_share: float, false_alarm_rate: float, weights: Array | None = None
    ) -> None:
        # With this slack, odds to the power of a sum's step has a mean of 1 for an honest client.
        # So a rise from its first match gains h more with a chance of at most odds^-h.
        rises = HORIZON * honest_share * len(_ODDS)
        self.slacks = [
            math.log1p(honest_share * (_mean_power(odds, weights) - 1)) / math.log(odds)
            for odds in _ODDS
        ]
        gains = (max(0, math.log(rises / false_alarm_rate)) / math.log(odds) for odds in _ODDS)
        self.limits = [1 - slack + gain for slack, gain in zip(self.slacks, gains, strict=True)]

    def advance(
        self,
        sums: list[float],
        matches: Sequence[int],
        rows: int,
        weights: Iterable[float] | None = None,
    ) -> tuple[list[float], int]:
        """Takes in a request of so many rows, of which these match, with these weights.

        Gives the new sums, and the row (from 1) that passed a limit, or 0. They are then 0 again.
        """
        fast, slow = sums
        fast_slack, slow_slack = self.slacks
        fast_limit, slow_limit = self.limits
        done = 0  # rows
        passed = 0
        # A step at the last row changes nothing once that is done. A request takes a few in any
        # case, so that it is no quicker for having no match.
        weighed = zip(matches, repeat(1) if weights is None else weights, strict=False)
        steps = chain(weighed, repeat((rows - 1, 0)))
        for taken, (row, count) in enumerate(steps, 1):
            fast = max(0.0, max(0.0, fast - fast_slack * (row - done)) + count - fast_slack)
            slow = max(0.0, max(0.0, slow - slow_slack * (row - done)) + count - slow_slack)
            done = row + 1
            if not passed and (fast > fast_limit or slow > slow_limit):
                passed = done
            if taken >= min(rows, _MIN_STEPS) and (passed or done == rows):
                break
        if passed:
            return [0.0, 0.0], passed
        return [fast, slow], 0


class RiskTest:
    """The test of whether a client's first matches are riskier than records drawn at random.

    A sum rises by each one's risk, and falls by a slack. Queries that match nothing leave it alone,
    so neither cover nor a high share of returning customers makes any difference.
    """

    def __init__(self, risks: Array, false_alarm_rate: float) -> None:
        odds = _ODDS[0]
        self.slack = math.log(_mean_power(odds, risks)) / math.log(odds)
        rises = min(HORIZON, len(risks))  # a record is matched for the first time only once
        self.limit = 1 - self.slack + math.log(rises / false_alarm_rate) / math.log(odds)

    def advance(
        self, total: float, matches: Sequence[int], risks: Iterable[float]
    ) -> tuple[float, int]:
        """Takes in these rows of a request. Those with a risk of 0 are no first matches.

        Gives the new sum, and the row (from 1) that passed the limit, or 0. It is then 0 again.
        """
        for row, risk in zip(matches, risks, strict=True):
            total = max(0.0, total + risk - self.slack * (risk > 0))
            if total > self.limit:
                return 0.0, row + 1
        return total, 0


def _mean_power(odds: float, weights: Array | None) -> float:
    return odds if weights is None else float(np.mean(odds**weights))


class NoisyTest:
    """The test that can block a client, which must not tell it which of its queries matched.

    After each BLOCK queries, it adds their count of first matches to a sum, with Laplace noise and
    less a slack. A match counts as 1, or as its record's risk. So one record changes one count by
    at most 1, and all that follows from the noisy counts is ε-differentially private.
    """

    def __init__(self, honest_share: float, false_alarm_rate: float, epsilon: float) -> None:
        self.epsilon = epsilon
        mean = BLOCK * honest_share
        deviation = math.sqrt(mean * (1 - honest_share) + 2 / epsilon**2)
        self.slack = mean + _SLACK_DEVIATIONS * deviation
        # Bisects for the lowest limit that an honest client passes rarely enough.
        low = 0.0
        self.limit = 30 * max(1, deviation)
        while self.limit - low > deviation / 20:
            middle = (low + self.limit) / 2
            if HORIZON / BLOCK / self._mean_blocks(middle, honest_share) <= false_alarm_rate:
                self.limit = middle
            else:
                low = middle

    def advance(self, total: float, count: float) -> float:
        """Returns the sum after one more block, which had this count of first matches."""
        # The difference of two exponential draws has Laplace's distribution.
        noise = _random.expovariate(self.epsilon) - _random.expovariate(self.epsilon)
        return max(0.0, total + count + noise - self.slack)

    def chance_of_blocking(self, share: float, queries: int) -> float:
        """Bounds the chance of a block within so many queries, if this share of them counts 1."""
        return queries / BLOCK / self._mean_blocks(self.limit, share)

    def _mean_blocks(self, limit: float, share: float) -> float:
        """Finds the mean blocks until a client of this share passes, by Brook and Evans's chain."""
        chances = [
            math.comb(BLOCK, n) * share**n * (1 - share) ** (BLOCK - n) for n in range(BLOCK + 1)
        ]
        width = limit / (_STATES - 0.5)
        states = np.arange(_STATES)
        steps = (np.arange(1 - _STATES, _STATES) + 0.5) * width
        noise = self.epsilon * (steps[:, None] + self.slack - np.arange(BLOCK + 1))
        at_most = (0.5 - 0.5 * np.sign(noise) * np.expm1(-np.abs(noise))) @ chances
        moves = np.diff(at_most[states - states[:, None] + _STATES - 1], axis=1, prepend=0)
        # The chance of passing before the sum is back at 0, and the time until either.
        passes = 1 - moves.sum(axis=1)
        moves[:, 0] = 0
        by_state = np.linalg.solve(np.eye(_STATES) - moves, np.c_[np.ones(_STATES), passes])
        blocks, chance = by_state[0]
        return float(blocks / max(chance, 1e-100))
