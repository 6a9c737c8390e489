"""What one decision rule's rates, with their intervals, imply."""

import math

from leakgauge.evaluation.intervals import Measured


def empirical_epsilon(tpr: Measured, fpr: Measured, delta: float = 0.0) -> float:
    """The least ε of differential privacy that the rates' intervals leave possible."""
    low, high = tpr.low or 0.0, fpr.high or 1.0
    ratios = (low - delta) / high, (1 - high - delta) / (1 - low)
    return math.log(max(1.0, *ratios))


def precision_at(prior: float, tpr: Measured, fpr: Measured) -> Measured:
    """The share of flagged records that are members, where `prior` of those tested are."""

    def precision(true_rate: float | None, false_rate: float | None) -> float:
        right, wrong = prior * (true_rate or 0), (1 - prior) * (false_rate or 0)
        return right / (right + wrong) if right else 0.0

    if not (tpr.value or fpr.value):
        return Measured(reason="no record was flagged")
    return Measured(
        value=precision(tpr.value, fpr.value),
        low=precision(tpr.low, fpr.high),
        high=precision(tpr.high, fpr.low),
    )
