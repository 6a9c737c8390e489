"""How well scores separate members from non-members. Only their order matters.

Arguments are scores [records] and the mask `member` [records], with at least one of each kind.
Where sizes of a selection are compared, they are in ranking order, best first.
"""

import math
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score, roc_curve

from leakgauge_models.common import Array

# How records are selected to be measured: the top of the ranking as it is, or as papers do, with
# equally many members and non-members from it.
DEPLOYED = "deployed"
PAPER = "paper"


def why_undefined(member: Array) -> str | None:
    """Says why these records can have no AUC or rates, or gives None if they can."""
    if not len(member):
        return "no record was scored"
    if member.all():
        return "the selection has no non-member"
    if not member.any():
        return "the selection has no member"
    return None


def auc(scores: Array, member: Array) -> float:
    return float(roc_auc_score(member, rankdata(scores)))


def roc(scores: Array, member: Array) -> tuple[Array, Array]:
    """FPR and TPR at each threshold, from (0, 0). Tied scores move together."""
    fpr, tpr, _ = roc_curve(member, rankdata(scores), drop_intermediate=False)
    return fpr, tpr


def tpr_at(scores: Array, member: Array, max_fpr: float) -> float:
    return float(flags_in_hindsight(scores, member, max_fpr)[member].mean())


def flags_in_hindsight(scores: Array, member: Array, max_fpr: float) -> Array:
    """Flags at the last threshold whose FPR is within `max_fpr`. Nothing is interpolated."""
    outside = np.sort(scores[~member])
    return np.asarray(scores > outside[first_refused(len(outside), max_fpr)])


def first_refused(non_members: int, max_fpr: float) -> int:
    """The index, among sorted non-members' scores, of the highest that may not be flagged."""
    return non_members - 1 - math.floor(max_fpr * non_members + 1e-9)


def best_accuracy(scores: Array, member: Array) -> float:
    """Balanced accuracy at the best threshold in hindsight."""
    fpr, tpr = roc(scores, member)
    return float(np.max(tpr + 1 - fpr) / 2)


def balanced_accuracy(flagged: Array, member: Array) -> float:
    return float(flagged[member].mean() + 1 - flagged[~member].mean()) / 2


def balanced_order(member: Array) -> Array:
    """Places that alternate member and non-member: the first k are the paper's selection of k."""
    members = np.flatnonzero(member)
    others = np.flatnonzero(~member)
    pairs = min(len(members), len(others))
    return np.column_stack([members[:pairs], others[:pairs]]).reshape(-1)


def coverage(sizes: Iterable[int], measure: Callable[[int], float | None], goal: float) -> int:
    """The paper's TAPC: the largest of `sizes` at which `measure` reaches `goal`, or else 0."""
    return next((k for k in sorted(sizes, reverse=True) if (measure(k) or 0) >= goal), 0)


def min_size_in_hindsight(scores: Array, member: Array, fpr: float, wanted: int) -> int | None:
    """The paper's MQB, or minimum query budget.

    It is the least even k for which the first k records hold `wanted` true positives, at a
    false-positive rate within `fpr`.
    """
    inside: list[float] = []
    outside: list[float] = []
    for size, (score, is_member) in enumerate(zip(scores.tolist(), member, strict=True), start=1):
        insort(inside if is_member else outside, score)
        if size % 2 == 0 and outside:
            threshold = outside[first_refused(len(outside), fpr)]
            if len(inside) - bisect_right(inside, threshold) >= wanted:
                return size
    return None
