"""Attack R (Ye et al.): where the target's loss falls among the record's OUT losses."""

import numpy as np

from leakgauge.methods.base import AttackContext, Method, Needs, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge_models.common import Array

_GREATEST_LOSS = 1000.0


class AttackR(Method):
    """Scores 1 − q, where q is the quantile of the target's loss among the OUT references'."""

    def needs(self) -> Needs:
        return Needs(references=True)

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references = context.references
        out_losses = np.where(references.trained, np.nan, oracle.task.loss(references.signals))

        def score(rows: Array) -> Scored:
            losses = oracle.task.loss(oracle.signals(rows)[0])
            return Scored(1 - quantile_among(losses, out_losses[:, rows[: len(losses)]]))

        return score


def quantile_among(losses: Array, out_losses: Array) -> Array:
    """The quantile q [records] of each loss [records] among its OUT losses [references, records].

    It is interpolated between the nearest two, with 0 and a very large loss as the ends. NaN stands
    for a reference that is IN, and is skipped. Equal OUT losses share one level.
    """
    losses = np.minimum(losses, _GREATEST_LOSS)
    out_losses = np.minimum(out_losses, _GREATEST_LOSS)
    ends = np.zeros((1, len(losses)))
    knots = np.concatenate([ends, out_losses, ends + _GREATEST_LOSS])
    below = np.where(knots <= losses, knots, 0).max(axis=0)
    above = np.where(knots >= losses, knots, _GREATEST_LOSS).min(axis=0)

    def level(knot: Array) -> Array:
        mean_position: Array = ((knots < knot).sum(axis=0) + (knots <= knot).sum(axis=0) - 1) / 2
        return np.asarray(mean_position / ((knots >= 0).sum(axis=0) - 1))

    along = (losses - below) / np.where(above > below, above - below, 1)
    return np.asarray(level(below) + along * (level(above) - level(below)))
