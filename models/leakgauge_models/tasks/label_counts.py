"""What members' logits [rows, outputs] show of whether a classifier gives one label or several.

A softmax ignores what a row's logits have in common, so training leaves their sum about even, and
the highest above 0. With a sigmoid for each label, the sum moves with the number of labels, and a
row may have none.
"""

import numpy as np

from leakgauge_models.common import Array

_SURE = 1.0  # a logit
_MANY_ROWS = 0.1
# The variance of the sum over the sum of the variances: 1 for independent labels, 0 for classes.
_VARIES = 1 / 3
# With more classes than this, Adam can move all of a softmax's logits down together.
_FEW_OUTPUTS = 8


def look_multi_label(logits: Array) -> bool:
    """Whether they are sure of no label, or of several, in many rows."""
    if logits.shape[1] > _FEW_OUTPUTS:
        return False
    ordered = np.sort(logits, axis=1)
    top = ordered[:, -1]
    second = ordered[:, -2]
    has_none = top < -_SURE
    has_several = (second > np.maximum(_SURE, top / 2)) & _sum_varies(logits)
    return bool((has_none | has_several).mean() >= _MANY_ROWS)


def look_single_label(logits: Array) -> bool:
    """Whether they have the marks of a softmax. Some heads have neither look."""
    has_none = logits.max(axis=1) < 0
    return bool(has_none.mean() < _MANY_ROWS) and not _sum_varies(logits)


def _sum_varies(logits: Array) -> bool:
    return bool(logits.sum(axis=1).var() > _VARIES * logits.var(axis=0).sum())
