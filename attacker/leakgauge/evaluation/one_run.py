"""A lower bound on ε from one training run (Steinke, Nasr and Jagielski, 2023)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from leakgauge_models.common import Array

LEVEL = 0.05  # the chance that a bound is too high
_MAX_EPSILON = 30.0
# Fixed beforehand: the shares of the canaries to guess at.
_GUESSED = (0.05, 0.1, 0.25, 0.5, 1.0)


class Guesses(NamedTuple):
    """How many guesses were made about canaries, and the lower bound on ε that they give."""

    made: int
    right: int
    bound: float


def p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """The highest chance of so many right guesses that (ε, δ) allows."""
    short = np.arange(1, right + 1)
    chances = binom.pmf(right - short, guesses, expit(epsilon))
    slope = (chances.cumsum() / short).max(initial=0)
    without_delta = binom.sf(right - 1, guesses, expit(epsilon))
    return min(1.0, float(without_delta + 2 * canaries * delta * slope))


def lower_bound(
    canaries: int, guesses: int, right: int, delta: float, level: float = LEVEL
) -> float:
    """The largest ε that these guesses rule out. Each canary was trained on by a fair coin."""

    def excess(epsilon: float) -> float:
        return p_value(canaries, guesses, right, epsilon, delta) - level

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, _MAX_EPSILON, xtol=1e-7))


def best_guesses(scores: Array, included: Array, delta: float) -> Guesses:
    """Guesses "in" for the highest scores and "out" for as many of the lowest.

    The test is run with several numbers of guesses. A Bonferroni correction keeps the confidence
    in the best of their bounds at 95%.
    """
    canaries = len(scores)
    by_score = included[np.argsort(scores, kind="stable")]
    counts_a_side = sorted({max(1, int(share * canaries / 2)) for share in _GUESSED})
    level = LEVEL / len(counts_a_side)
    tries = []
    for count in counts_a_side:
        right = int(by_score[-count:].sum() + (~by_score[:count]).sum())
        bound = lower_bound(canaries, 2 * count, right, delta, level)
        tries.append(Guesses(2 * count, right, bound))
    return max(tries, key=lambda guesses: (guesses.bound, guesses.made))
