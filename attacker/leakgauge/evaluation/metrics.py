"""How well scores separate members from non-members. Only their order matters.

Arguments are scores [records] and the mask `member` [records], with at least one of each kind.
"""

import math

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score, roc_curve

from leakgauge_models.common import Array


def why_undefined(member: Array) -> str | None:
    if not len(member):
        return "no record was scored"
    if member.all() or not member.any():
        return f"the selection has no {'non-member' if member.all() else 'member'}"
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
    flags: Array = scores > outside[first_refused(len(outside), max_fpr)]
    return flags


def first_refused(non_members: int, max_fpr: float) -> int:
    """The index, among sorted non-members' scores, of the highest that may not be flagged."""
    return non_members - 1 - math.floor(max_fpr * non_members + 1e-9)


def best_accuracy(scores: Array, member: Array) -> float:
    """Balanced accuracy at the best threshold in hindsight."""
    fpr, tpr = roc(scores, member)
    return float(np.max(tpr + 1 - fpr) / 2)


def balanced_accuracy(flagged: Array, member: Array) -> float:
    return float(flagged[member].mean() + 1 - flagged[~member].mean()) / 2
