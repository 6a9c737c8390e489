"""Cumulative-sum tests of whether a client matches more training records than honest ones do."""

import math
import secrets

import numpy as np

from leakgauge_models.common import Array

HORIZON = 100_000  # the queries within which a false-alarm rate holds
BLOCK = 32  # queries
# One sum looks for ten times the honest odds, and a slower one for probes under cover.
_ODDS = np.array([10, 2.5])
_SLACK_DEVIATIONS, _STATES = 0.6, 150
_random = secrets.SystemRandom()


class ShareTest:
    """Adds each match, less a slack for each query, to sums that stay at or above 0."""

    def __init__(self, honest_share: float, false_alarm_rate: float) -> None:
        # With this slack a sum is a log-likelihood ratio over `tilts`, so that a rise from its
        # first match gains h more with a chance of at most exp(-h × tilt).
        tilts, rises = np.log(_ODDS), HORIZON * honest_share * len(_ODDS)
        self.slacks = (np.log1p(honest_share * (_ODDS - 1)) / tilts)[:, None]
        gains = max(0, math.log(rises / false_alarm_rate)) / tilts[:, None]
        self.limits = 1 - self.slacks + gains

    def advance(self, sums: Array, matches: Array) -> tuple[Array, Array]:
        """Takes the matches [rows] into each stream's sums [streams, 2].

        Gives the new sums, which are 0 after a limit was passed, and each stream's row (from 1)
        that passed one, or 0.
        """
        totals = sums[:, :, None] + np.cumsum(matches - self.slacks, axis=1)
        totals -= np.minimum.accumulate(np.minimum(totals, 0), axis=2)
        over = (totals > self.limits).any(axis=1)
        passed = over.any(axis=1)
        return totals[:, :, -1] * ~passed[:, None], (over.argmax(axis=1) + 1) * passed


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
