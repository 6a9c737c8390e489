"""Selections from a ranking, and what the papers measure across their sizes.

Arrays are in ranking order, best first.
"""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable

import numpy as np

from leakgauge.evaluation.metrics import first_refused
from leakgauge_models.common import Array

DEPLOYED, PAPER = "deployed", "paper"


def balanced_order(member: Array) -> Array:
    """Places that alternate member and non-member: the first k are the paper's selection of k."""
    members, others = np.flatnonzero(member), np.flatnonzero(~member)
    pairs = min(len(members), len(others))
    return np.column_stack([members[:pairs], others[:pairs]]).reshape(-1)


def coverage(sizes: Iterable[int], measure: Callable[[int], float | None], goal: float) -> int:
    """TAPC: the largest of `sizes` at which `measure` reaches `goal`, else 0."""
    return next((k for k in sorted(sizes, reverse=True) if (measure(k) or 0) >= goal), 0)


def min_size_in_hindsight(scores: Array, member: Array, fpr: float, wanted: int) -> int | None:
    """MQB: the least even k whose first k hold `wanted` true positives at an FPR within `fpr`."""
    inside: list[float] = []
    outside: list[float] = []
    for size, (score, is_member) in enumerate(zip(scores.tolist(), member, strict=True), start=1):
        insort(inside if is_member else outside, score)
        if size % 2 == 0 and outside:
            threshold = outside[first_refused(len(outside), fpr)]
            if len(inside) - bisect_right(inside, threshold) >= wanted:
                return size
    return None
