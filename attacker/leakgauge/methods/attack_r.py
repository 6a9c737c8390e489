"""Attack R (Ye et al.): where the target's loss falls among the record's OUT losses."""

import numpy as np

from leakgauge.methods.base import AttackContext, Method, Needs, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge_models.common import Array

_GREATEST_LOSS = 1000.0


class AttackR(Method):
    def needs(self) -> Needs:
        return Needs(references=True)

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references = context.references
        outside = np.where(references.trained, np.nan, oracle.task.loss(references.signals))

        def score(rows: Array) -> Scored:
            losses = oracle.task.loss(oracle.signals(rows)[0])
            return Scored(1 - quantile_among(losses, outside[:, rows[: len(losses)]]))

        return score


def quantile_among(losses: Array, out_losses: Array) -> Array:
    """Interpolates q [records] among losses [n, records], skipping NaN. Ties share a level."""
    losses, out_losses = (np.minimum(each, _GREATEST_LOSS) for each in (losses, out_losses))
    ends = np.zeros((1, len(losses)))
    knots = np.concatenate([ends, out_losses, ends + _GREATEST_LOSS])
    below = np.where(knots <= losses, knots, 0).max(axis=0)
    above = np.where(knots >= losses, knots, _GREATEST_LOSS).min(axis=0)

    def level(knot: Array) -> Array:
        mean_position: Array = ((knots < knot).sum(axis=0) + (knots <= knot).sum(axis=0) - 1) / 2
        return np.asarray(mean_position / ((knots >= 0).sum(axis=0) - 1))

    along = (losses - below) / np.where(above > below, above - below, 1)
    return np.asarray(level(below) + along * (level(above) - level(below)))
