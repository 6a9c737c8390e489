"""How much a figure changed between two models, allowing for the units that both were judged on."""

import math
from dataclasses import replace

import numpy as np
from scipy.stats import pearsonr, rankdata

from leakgauge.evaluation import swaps
from leakgauge.evaluation.accuracy import Mean
from leakgauge.evaluation.conformal import Identified
from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.metrics import auc
from leakgauge_models.common import Array, rng_for

_RESAMPLES = 200
_JUST_OVER_ZERO = 1e-9


def difference(before: Measured, after: Measured, correlation: float = 0.0) -> Measured:
    """After less before, with Newcombe's interval from their own."""
    old, new = (np.array([each.value, each.low, each.high], float) for each in (before, after))
    if np.isnan(value := new[0] - old[0]):
        return Measured(reason="a figure is missing")
    if np.isnan([old, new]).any():
        return Measured(value=value, reason="a figure has no interval")

    def reach(first: float, second: float) -> float:
        return math.sqrt(max(0, first**2 + second**2 - 2 * correlation * first * second))

    low, high = reach(new[0] - new[1], old[2] - old[0]), reach(new[2] - new[0], old[0] - old[1])
    return Measured(value=value, low=value - low, high=value + high)


def of_shares(
    first: tuple[Identified, Array], second: tuple[Identified, Array], tail: float
) -> Measured:
    """The change in a share identified. Each is given with its units' names, and both have one aim.

    Its interval leaves out 0 only for a change that is more than chance. Newcombe's interval alone
    is too wide for that where few non-members set the thresholds, so a permutation test can cut it
    at 0. Each of the two has half of `tail`.
    """
    if np.array_equal(first[1], second[1]) and np.array_equal(first[0].filled, second[0].filled):
        return Measured(value=0, low=0, high=0)  # as far as these units show, it is one model
    old, new = (replace(own, tail=tail / 2).tpr for own, _ in (first, second))
    change = difference(old, new, correlation_of_shares(first, second))
    assert change.value is not None and change.low is not None and change.high is not None
    if not change.low <= 0 <= change.high or swaps.p_value(first, second, tail / 2) > tail / 2:
        return change
    if change.value > 0:
        return change.changed(low=_JUST_OVER_ZERO)
    return change.changed(high=-_JUST_OVER_ZERO)


def correlation_of_means(first: Mean, second: Mean) -> float:
    _, own, other = np.intersect1d(first.units, second.units, True, return_indices=True)
    scale = np.linalg.norm(first.parts) * np.linalg.norm(second.parts)
    return float(first.parts[own] @ second.parts[other] / scale) if scale else 0.0


def auc_as_mean(scores: Array, member: Array, units: Array) -> Mean:
    """The AUC with DeLong's parts, which are each unit's share of the other side below it."""
    value, ranks, parts = auc(scores, member), rankdata(scores), np.zeros(len(scores))
    for side, sign in ((member, 1), (~member, -1)):
        below = (ranks[side] - rankdata(scores[side])) / (~side).sum()
        parts[side] = sign * (below - below.mean()) / side.sum()
    return Mean.of(value, units, parts)


def correlation_of_shares(
    first: tuple[Identified, Array], second: tuple[Identified, Array]
) -> float:
    """Of two shares identified, each given with its units' names.

    By a Poisson bootstrap in which a unit has one weight for both, and thresholds are set anew.
    """
    names, place = np.unique(np.r_[first[1], second[1]], return_inverse=True)
    if len(names) == len(place):
        return 0.0
    random, sides, shares = rng_for(0, "bootstrap"), [], np.empty((2, _RESAMPLES))
    for (own, _), rows in zip((first, second), np.split(place, [len(first[1])]), strict=True):
        # From the highest score down. A member who ties with a non-member comes after her.
        order = np.lexsort((own.member, -own.filled))
        sides.append((rows[order], own.member[order], own.aim))
    for turn in range(_RESAMPLES):
        drawn = random.poisson(size=len(names))
        for number, (rows, member, aim) in enumerate(sides):
            weights = drawn[rows]
            above = (weights * ~member).cumsum()
            flagged = member & (above < max(1, math.floor(aim * (above[-1] + 1) + 1e-9)))
            shares[number, turn] = weights[flagged].sum() / max(1, weights[member].sum())
    return max(0.0, float(pearsonr(*shares).statistic)) if np.ptp(shares, axis=1).all() else 0.0
