"""Shares in a sentence. Bounds are rounded outwards, so that they claim no more than was shown."""

from leakgauge.common.quantities import rounded_down, rounded_up
from leakgauge.evaluation.intervals import Measured


def down(share: float | None) -> str:
    return rounded_down(share or 0, ".1%")


def up(share: float | None) -> str:
    return rounded_up(share or 0, ".1%")


def span(share: Measured) -> str:
    return f"{down(share.low)} to {up(share.high)}"


def rate(aim: float) -> str:
    """A false-positive rate: as it was asked for, or rounded up where few records decide it."""
    asked = f"{100 * aim:.10g}"
    if len(asked.lstrip("0.")) <= 3:
        return f"{asked}%"
    return up(aim) if aim > 0.01 else f"{100 * aim:.2g}%"


def auc_gain(gain: Measured) -> str:
    if gain.value is None:
        return "undefined"
    low = rounded_down(gain.low or 0, ".3f")
    high = rounded_up(gain.high or 0, ".3f")
    return f"{gain.value:.3f} ({low} to {high})"
