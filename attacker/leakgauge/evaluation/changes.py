"""How much a figure changed between two models, allowing for the units that both were judged on."""

import math
from dataclasses import replace

import numpy as np
from scipy.stats import pearsonr, rankdata

from leakgauge.evaluation import swaps
from leakgauge.evaluation.accuracy import Mean
from leakgauge.evaluation.conformal import NamedShare
from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.metrics import auc
from leakgauge_models.common import Array, rng_for

_RESAMPLES = 200
_JUST_OVER_ZERO = 1e-9


def difference(before: Measured, after: Measured, correlation: float = 0.0) -> Measured:
    """Subtracts `before` from `after`, and combines their intervals by Newcombe's method."""
    old, old_low, old_high = np.array([before.value, before.low, before.high], float)
    new, new_low, new_high = np.array([after.value, after.low, after.high], float)
    value = new - old
    if np.isnan(value):
        return Measured(reason="a figure is missing")
    if np.isnan([old_low, old_high, new_low, new_high]).any():
        return Measured(value=value, reason="a figure has no interval")

    def margin(first: float, second: float) -> float:
        return math.sqrt(max(0, first**2 + second**2 - 2 * correlation * first * second))

    below = margin(new - new_low, old_high - old)
    above = margin(new_high - new, old - old_low)
    return Measured(value=value, low=value - below, high=value + above)


def of_shares(first: NamedShare, second: NamedShare, tail: float) -> Measured:
    """Measures the change in a share identified. Both shares must have the same aim.

    Its interval leaves out 0 only for a change that is more than chance. Newcombe's interval alone
    is too wide for that where few non-members set the thresholds, so a permutation test can cut it
    at 0. Each of the two has half of `tail`.
    """
    has_same_units = np.array_equal(first.names, second.names)
    if has_same_units and np.array_equal(first.identified.filled, second.identified.filled):
        return Measured(value=0, low=0, high=0)  # as far as these units show, it is one model
    old = replace(first.identified, tail=tail / 2).tpr
    new = replace(second.identified, tail=tail / 2).tpr
    change = difference(old, new, correlation_of_shares(first, second))
    assert change.value is not None and change.low is not None and change.high is not None
    if not change.low <= 0 <= change.high or swaps.p_value(first, second, tail / 2) > tail / 2:
        return change
    if change.value > 0:
        return change.changed(low=_JUST_OVER_ZERO)
    return change.changed(high=-_JUST_OVER_ZERO)


def correlation_of_means(first: Mean, second: Mean) -> float:
    """Gives the correlation of two estimates' errors, which comes from the units that both have."""
    _, in_first, in_second = np.intersect1d(
        first.units, second.units, assume_unique=True, return_indices=True
    )
    scale = np.linalg.norm(first.parts) * np.linalg.norm(second.parts)
    return float(first.parts[in_first] @ second.parts[in_second] / scale) if scale else 0.0


def auc_as_mean(scores: Array, member: Array, units: Array) -> Mean:
    """Gives the AUC with DeLong's parts, which are each unit's share of the other side below it."""
    ranks = rankdata(scores)
    parts = np.zeros(len(scores))
    for side, sign in ((member, 1), (~member, -1)):
        below = (ranks[side] - rankdata(scores[side])) / (~side).sum()
        parts[side] = sign * (below - below.mean()) / side.sum()
    return Mean.of(auc(scores, member), units, parts)


def correlation_of_shares(first: NamedShare, second: NamedShare) -> float:
    """Estimates the correlation of two shares identified, by a Poisson bootstrap.

    In each resample a unit has one weight for both shares, and both thresholds are set anew.
    """
    names, places = np.unique(np.r_[first.names, second.names], return_inverse=True)
    if len(names) == len(places):
        return 0.0  # no unit is in both
    sides = []
    for share, rows in zip((first, second), np.split(places, [len(first.names)]), strict=True):
        # From the highest score down. A member who ties with a non-member comes after her.
        order = np.lexsort((share.identified.member, -share.identified.filled))
        sides.append((rows[order], share.identified.member[order], share.identified.aim))
    random = rng_for(0, "bootstrap")
    resampled = np.empty((2, _RESAMPLES))
    for turn in range(_RESAMPLES):
        weights = random.poisson(size=len(names))
        for number, (rows, member, aim) in enumerate(sides):
            resampled[number, turn] = _weighted_share(weights[rows], member, aim)
    if not np.ptp(resampled, axis=1).all():
        return 0.0  # a share that never varies has no correlation
    return max(0.0, float(pearsonr(*resampled).statistic))


def _weighted_share(weights: Array, member: Array, aim: float) -> float:
    """Gives the share identified among weighted units, which are in order of falling score."""
    non_members_above = (weights * ~member).cumsum()
    allowed = max(1, math.floor(aim * (non_members_above[-1] + 1) + 1e-9))
    flagged = member & (non_members_above < allowed)
    return float(weights[flagged].sum() / max(1, weights[member].sum()))
