"""A lower bound on ε from one training run (Steinke, Nasr and Jagielski, 2023)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from leakgauge_models.common import Array

LEVEL, _MAX_EPSILON = 0.05, 30.0
# Fixed beforehand: the shares of the canaries to guess at.
_GUESSED = (0.05, 0.1, 0.25, 0.5, 1.0)


class Guesses(NamedTuple):
    made: int
    right: int
    bound: float


def p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """The highest chance of so many right guesses that (ε, δ) allows."""
    short = np.arange(1, right + 1)
    chances = binom.pmf(right - short, guesses, expit(epsilon))
    slope = (chances.cumsum() / short).max(initial=0)
    return min(
        1.0, float(binom.sf(right - 1, guesses, expit(epsilon)) + 2 * canaries * delta * slope)
    )


def lower_bound(
    canaries: int, guesses: int, right: int, delta: float, level: float = LEVEL
) -> float:
    """The largest ε that these guesses rule out. Each canary was trained on by a fair coin."""

    def excess(epsilon: float) -> float:
        return p_value(canaries, guesses, right, epsilon, delta) - level

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, _MAX_EPSILON, xtol=1e-7))


def best_guesses(scores: Array, included: Array, delta: float) -> Guesses:
    """Guesses "in" for the highest scores and "out" for as many of the lowest.

    Several numbers of guesses are tried, and share the 5% chance of a bound that is too high.
    """
    count, ordered = len(scores), included[np.argsort(scores, kind="stable")]
    sides = sorted({max(1, int(share * count / 2)) for share in _GUESSED})
    tried = [(2 * n, int(ordered[-n:].sum() + (~ordered[:n]).sum())) for n in sides]
    found = [Guesses(*each, lower_bound(count, *each, delta, LEVEL / len(sides))) for each in tried]
    return max(found, key=lambda each: (each.bound, each.made))
