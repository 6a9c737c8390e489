"""Estimates with 95% intervals, and the bounds that follow from them."""

import math

import numpy as np
from scipy.special import expit, logit
from scipy.stats import beta, norm, rankdata

from leakgauge.evaluation.metrics import auc, why_undefined
from leakgauge_models.common import Array, Settings

TAIL = 0.025  # the chance that a 95% interval misses on one side


class Measured(Settings):
    """A value with its interval, or the reason why there is none."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


def proportion(hits: int, total: int, if_empty: str, tail: float = TAIL) -> Measured:
    """A share with its Clopper-Pearson interval."""
    if total == 0:
        return Measured(reason=if_empty)
    low = beta.ppf(tail, hits, total - hits + 1) if hits else 0.0
    high = beta.ppf(1 - tail, hits + 1, total - hits) if hits < total else 1.0
    return Measured(value=hits / total, low=low, high=high)


def auc_with_interval(scores: Array, member: Array, tail: float = TAIL) -> Measured:
    """The AUC with DeLong's interval, taken on the logit scale so that it stays within [0, 1]."""
    if reason := why_undefined(member):
        return Measured(reason=reason)
    value = auc(scores, member)
    fewer = int(min(member.sum(), (~member).sum()))
    variance = delong_variance(scores, member) if fewer > 1 else 0.0
    if variance < 1e-20:
        # Perfect separation, or all ties. `fewer` independent pairs all fell the same way,
        # which bounds the share of pairs that could fall otherwise.
        slack = 1 - tail ** (1 / fewer)
        return Measured(value=value, low=value * (1 - slack), high=value + (1 - value) * slack)
    margin = norm.isf(tail) * math.sqrt(variance) / (value * (1 - value))
    centre = logit(value)
    return Measured(value=value, low=expit(centre - margin), high=expit(centre + margin))


def delong_variance(scores: Array, member: Array, less: Array | None = None) -> float:
    """The variance of the AUC, or of its difference from the AUC of the scores `less`."""

    def shares_of_others_below(values: Array, group: Array) -> Array:
        return np.asarray((rankdata(values)[group] - rankdata(values[group])) / (~group).sum())

    variance = 0.0
    for group in (member, ~member):
        others = 0 if less is None else shares_of_others_below(less, group)
        variance += (shares_of_others_below(scores, group) - others).var(ddof=1) / group.sum()
    return variance


def empirical_epsilon(tpr: Measured, fpr: Measured, delta: float = 0.0) -> float:
    """The least ε of differential privacy that the rates' intervals leave possible."""
    lowest_tpr = tpr.low or 0.0
    highest_fpr = fpr.high or 1.0
    among_flagged = (lowest_tpr - delta) / highest_fpr
    among_cleared = (1 - highest_fpr - delta) / (1 - lowest_tpr)
    return math.log(max(1.0, among_flagged, among_cleared))


def precision_at(prior: float, tpr: Measured, fpr: Measured) -> Measured:
    """The share of flagged records that are members, where `prior` of those tested are."""

    def precision(true_rate: float | None, false_rate: float | None) -> float:
        right = prior * (true_rate or 0)
        wrong = (1 - prior) * (false_rate or 0)
        return right / (right + wrong) if right else 0.0

    if not (tpr.value or fpr.value):
        return Measured(reason="no record was flagged")
    return Measured(
        value=precision(tpr.value, fpr.value),
        low=precision(tpr.low, fpr.high),
        high=precision(tpr.high, fpr.low),
    )
