"""Cumulative-sum tests of whether a client matches more training records than honest ones do."""

import math
import secrets
from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np

HORIZON = 100_000  # the queries within which a false-alarm rate holds
BLOCK = 32  # queries
# One sum looks for ten times the honest odds, and a slower one for probes under cover.
_ODDS = 10, 2.5
_SLACK_DEVIATIONS, _STATES, _MIN_STEPS = 0.6, 150, 8
_random = secrets.SystemRandom()


class ShareTest:
    """Adds each match, less a slack for each query, to sums that stay at or above 0."""

    def __init__(self, honest_share: float, false_alarm_rate: float) -> None:
        # With this slack a sum is a log-likelihood ratio over ln(odds), so that a rise from its
        # first match gains h more with a chance of at most odds^-h.
        rises = HORIZON * honest_share * len(_ODDS)
        self.slacks = [math.log1p(honest_share * (odds - 1)) / math.log(odds) for odds in _ODDS]
        gains = (max(0, math.log(rises / false_alarm_rate)) / math.log(odds) for odds in _ODDS)
        self.limits = [1 - slack + gain for slack, gain in zip(self.slacks, gains, strict=True)]

    def advance(
        self, sums: list[float], matches: Sequence[int], rows: int
    ) -> tuple[list[float], int]:
        """Takes in a request of so many rows, of which these match.

        Gives the new sums, and the row (from 1) that passed a limit, or 0. They are then 0 again.
        """
        (fast, slow), (of_fast, of_slow), done, passed = sums, self.slacks, 0, 0
        # A step at the last row changes nothing once that is done. A request takes a few in any
        # case, so that it is no quicker for having no match.
        steps = chain(zip(matches, repeat(1)), repeat((rows - 1, 0)))
        for taken, (row, count) in enumerate(steps, 1):
            fast = max(0.0, max(0.0, fast - of_fast * (row - done)) + count - of_fast)
            slow = max(0.0, max(0.0, slow - of_slow * (row - done)) + count - of_slow)
            done = row + 1
            passed = passed or done * (fast > self.limits[0] or slow > self.limits[1])
            if taken >= min(rows, _MIN_STEPS) and (passed or done == rows):
                break
        return [0.0, 0.0] if passed else [fast, slow], passed


class NoisyTest:
    """Adds each block's count of first matches, with Laplace noise and less a slack, to a sum.

    One record changes one count by at most 1, so all that follows from the noisy counts is
    ε-differentially private.
    """

    def __init__(self, honest_share: float, false_alarm_rate: float, epsilon: float) -> None:
        self.epsilon, mean = epsilon, BLOCK * honest_share
        deviation = math.sqrt(mean * (1 - honest_share) + 2 / epsilon**2)
        self.slack = mean + _SLACK_DEVIATIONS * deviation
        self._chances = [
            math.comb(BLOCK, n) * honest_share**n * (1 - honest_share) ** (BLOCK - n)
            for n in range(BLOCK + 1)
        ]
        low, self.limit = 0.0, 30 * max(1, deviation)
        while self.limit - low > deviation / 20:
            middle = (low + self.limit) / 2
            if HORIZON / BLOCK / self._mean_blocks(middle) <= false_alarm_rate:
                self.limit = middle
            else:
                low = middle

    def advance(self, total: float, count: int) -> float:
        noise = _random.expovariate(self.epsilon) - _random.expovariate(self.epsilon)
        return max(0.0, total + count + noise - self.slack)

    def _mean_blocks(self, limit: float) -> float:
        """The blocks until an honest client passes a limit, by Brook and Evans's Markov chain."""
        width, states = limit / (_STATES - 0.5), np.arange(_STATES)
        steps = (np.arange(1 - _STATES, _STATES) + 0.5) * width
        noise = self.epsilon * (steps[:, None] + self.slack - np.arange(BLOCK + 1))
        at_most = (0.5 - 0.5 * np.sign(noise) * np.expm1(-np.abs(noise))) @ self._chances
        moves = np.diff(at_most[states - states[:, None] + _STATES - 1], axis=1, prepend=0)
        # The chance of passing before the sum is back at 0, and the time until either.
        passes = 1 - moves.sum(axis=1)
        moves[:, 0] = 0
        ends = np.linalg.solve(np.eye(_STATES) - moves, np.c_[np.ones(_STATES), passes])[0]
        return float(ends[0] / max(ends[1], 1e-100))
