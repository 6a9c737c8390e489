"""Methods that score a record by how a search fared: IMIA's counts, or a distance."""

import math
from typing import Any, Literal

import numpy as np

from leakgauge.methods import gaussians
from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer, spread
from leakgauge.oracles.base import Oracle
from leakgauge.references import mean_where
from leakgauge.searches.base import Search
from leakgauge.searches.outcomes import SearchOutcomes
from leakgauge_models.common import Array
from leakgauge_models.tasks import Classification

_POOLED_RECORDS = 200  # whose searches on the references give the pooled variances
_OUT_WEIGHT = 2


class BySearch(Method):
    """Scores by a search's outcome or, with `calibrate`, by LiRA's ratio of that outcome."""

    search: Search
    measure: Literal["counts", "distances"]
    calibrate: bool = False
    ties: Literal["references", "margin", "keep"] | None = None  # at the cap; None is no choice

    def needs(self) -> Needs:
        references = self.calibrate or self.ties == "references"
        return Needs(self.search.endpoint, references=references, task=Classification, numbers=True)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(maximum=self.search.max_queries(math.prod(context.candidates.spec.shape)))

    def options(self) -> dict[str, Any]:
        scoring = self.model_dump(include={"calibrate", "ties"}, exclude_none=True)
        return {**self.search.model_dump(), **scoring}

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
            scores = getattr(outcomes, self.measure).astype(float)
            return Scored(scores + self._tie_breaks(outcomes, rows, context), outcomes)

        if not self.calibrate:
            return raw
        references = context.references

        def signals(rows: Array) -> tuple[Array, Array]:
            outcomes = [
                model.search(self.search, rows, context.seed) for model in references.models
            ]
            return np.stack(list(map(self._signal, outcomes))), references.trained[:, rows]

        pooled = gaussians.pool(*signals(spread(len(oracle.labels), _POOLED_RECORDS)))

        def calibrated(rows: Array) -> Scored:
            outcomes = oracle.search(self.search, rows, context.seed)
            observed = self._signal(outcomes)
            ratio = gaussians.likelihood_ratio(observed, *signals(rows[: len(observed)]), pooled)
            return Scored(ratio, outcomes)

        return calibrated

    def _tie_breaks(self, outcomes: SearchOutcomes, rows: Array, context: AttackContext) -> Array:
        """From 0 to 1 for each search that reached the cap, and 0 for the others."""
        margins = outcomes.margins
        if self.ties in (None, "keep"):
            return np.zeros(len(margins))
        if self.ties == "references":
            # A wide margin says little of a record that any model finds easy.
            references, rows = context.references, rows[: len(margins)]
            limit = references.signal_limit
            signals = references.signals[:, rows].clip(-limit, limit)
            margins = margins - _OUT_WEIGHT * mean_where(signals, ~references.trained[:, rows])
        is_capped = outcomes.counts > self.search.iterations
        return np.where(is_capped, 0.5 + np.arctan(margins / 10) / np.pi, 0)

    def _signal(self, outcomes: SearchOutcomes) -> Array:
        return np.asarray(np.log1p(getattr(outcomes, self.measure)))
