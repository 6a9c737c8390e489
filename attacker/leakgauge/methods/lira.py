"""The likelihood-ratio attack (Carlini et al.)."""

import numpy as np
from pydantic import Field

from leakgauge.methods import gaussians
from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer, spread
from leakgauge.methods.gaussians import Pooled
from leakgauge.oracles.base import Oracle
from leakgauge_models.common import Array
from leakgauge_models.inputs.base import MAX_VIEWS

_POOLED_RECORDS = 2000  # for extra views, which each reference must be run on


class Lira(Method):
    """Scores how much likelier the target's signal is if it trained on the record than if not.

    With several `views` of an image, the score is the mean of theirs.
    """

    views: int = Field(default=1, ge=1, le=MAX_VIEWS)

    def compare(self, observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
        return gaussians.likelihood_ratio(observed, signals, trained, pooled)

    def needs(self) -> Needs:
        return Needs(references=True, views=self.views)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(self.views, self.views)

    def prefetch(self, rows: Array, context: AttackContext) -> None:
        references = context.references
        if references.are_sampled and self.views == 1:
            references.signals_at(np.concatenate([rows, references.folder.pooled_rows]))

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references = context.references
        trained = references.trained
        limit = references.signal_limit

        def signals(rows: Array) -> Array:
            """The references' signals, [views, references, rows]."""
            if self.views == 1:
                return references.signals_at(rows).clip(-limit, limit)[None]
            by_model = [model.signals(rows, self.views) for model in references.models]
            return np.stack(by_model, axis=1).clip(-limit, limit)

        sample = references.folder.pooled_rows
        if self.views > 1:
            sample = spread(len(oracle.labels), _POOLED_RECORDS)
        pooled = [gaussians.pool(view, trained.take(sample, axis=1)) for view in signals(sample)]

        def score(rows: Array) -> Scored:
            observed = oracle.signals(rows, self.views).clip(-limit, limit)
            rows = rows[: observed.shape[1]]
            by_view = [
                self.compare(seen, expected, trained.take(rows, axis=1), variances)
                for seen, expected, variances in zip(observed, signals(rows), pooled, strict=True)
            ]
            return Scored(np.mean(by_view, axis=0))

        return score


class OfflineLira(Lira):
    """Scores how far the target's signal lies above those of the OUT references."""

    def compare(self, observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
        return gaussians.standard_score(observed, signals, trained, pooled)
