"""What an attack gains over a classifier that has no access to the model.

Where members and non-members differ in kind, only that gain is evidence about the model.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import norm, rankdata
from sklearn.linear_model import LogisticRegression

from leakgauge.evaluation.changes import difference
from leakgauge.evaluation.intervals import Measured, delong_variance
from leakgauge.evaluation.metrics import auc, why_undefined
from leakgauge_models.common import Array


def auc_gain(scores: Array, control: Array, member: Array, tail: float) -> Measured:
    """The difference of two AUCs on the same units, with DeLong's paired interval."""
    if reason := why_undefined(member):
        return Measured(reason=reason)
    if min(member.sum(), (~member).sum()) < 2:
        return Measured(reason="too few records were scored")
    value = auc(scores, member) - auc(control, member)
    margin = norm.isf(tail) * math.sqrt(delong_variance(scores, member, less=control))
    return Measured(value=value, low=value - margin, high=value + margin)


def share_gain(share: Measured, control: Measured) -> Measured:
    """The difference of two shares, with Newcombe's interval from theirs."""
    # It takes the two as independent. Scores that rise together make it wider than it need be.
    return difference(control, share)


def combined(scores: Sequence[Array], member: Array) -> Array:
    """The best weighted sum of the scores, each taken by its rank."""
    ranks = norm.ppf(np.column_stack([rankdata(row) / (len(row) + 1) for row in scores]))
    return np.asarray(ranks @ LogisticRegression().fit(ranks, member).coef_[0].clip(min=0))
