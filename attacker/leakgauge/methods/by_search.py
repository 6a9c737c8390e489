"""Methods that score a record by how a search fared: IMIA's counts, or a distance."""

import math
from typing import Any, Literal

import numpy as np

from leakgauge.methods import gaussians
from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer, spread
from leakgauge.oracles.base import Oracle
from leakgauge.searches.base import Search
from leakgauge.searches.outcomes import Outcomes
from leakgauge_models.common import Array
from leakgauge_models.tasks import Classification

_POOLED_RECORDS = 200


class BySearch(Method):
    """Scores by a search's outcome or, with `calibrate`, by LiRA's ratio of that outcome."""

    search: Search
    measure: Literal["counts", "distances"]
    calibrate: bool = False

    def needs(self) -> Needs:
        return Needs(self.search.endpoint, references=self.calibrate, task=Classification)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(maximum=self.search.max_queries(math.prod(context.candidates.spec.shape)))

    def options(self) -> dict[str, Any]:
        return {**self.search.model_dump(), "calibrate": self.calibrate}

    @property
    def runs_references(self) -> bool:
        return True

    @property
    def max_stand_ins(self) -> int:
        return 8

    def prefetch(self, rows: Array, context: AttackContext) -> None:
        if self.calibrate:
            wanted = np.union1d(rows, spread(len(context.candidates), _POOLED_RECORDS))
            for model in context.references.models:
                model.search(self.search, wanted, context.seed)

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        def raw(rows: Array) -> Scored:
            outcomes = oracle.search(self.search, rows, context.seed)
            return Scored(getattr(outcomes, self.measure).astype(float), outcomes)

        if not self.calibrate:
            return raw
        references = context.references

        def signals(rows: Array) -> tuple[Array, Array]:
            found = [model.search(self.search, rows, context.seed) for model in references.models]
            return np.stack([self._signal(each) for each in found]), references.trained[:, rows]

        pooled = gaussians.pool(*signals(spread(len(oracle.labels), _POOLED_RECORDS)))

        def calibrated(rows: Array) -> Scored:
            outcomes = oracle.search(self.search, rows, context.seed)
            observed = self._signal(outcomes)
            ratio = gaussians.likelihood_ratio(observed, *signals(rows[: len(observed)]), pooled)
            return Scored(ratio, outcomes)

        return calibrated

    def _signal(self, outcomes: Outcomes) -> Array:
        return np.asarray(np.log1p(getattr(outcomes, self.measure)))
