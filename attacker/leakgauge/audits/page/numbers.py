"""Shares in a sentence. Bounds are rounded outwards, so that they claim no more than was shown."""

import math

from leakgauge.evaluation.intervals import Measured


def down(share: float | None) -> str:
    return f"{math.floor(1000 * (share or 0) + 1e-9) / 10:g}%"


def up(share: float | None) -> str:
    return f"{math.ceil(1000 * (share or 0) - 1e-9) / 10:g}%"


def span(share: Measured) -> str:
    return f"{down(share.low)} to {up(share.high)}"


def rate(aim: float) -> str:
    """A false-positive rate: as it was asked for, or rounded up where few records decide it."""
    asked = f"{100 * aim:.10g}"
    return (
        f"{asked}%"
        if len(asked.lstrip("0.")) <= 3
        else up(aim)
        if aim > 0.01
        else f"{100 * aim:.2g}%"
    )
