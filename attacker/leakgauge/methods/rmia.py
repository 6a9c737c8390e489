"""The robust membership inference attack (Zarifzadeh et al.)."""

import numpy as np
from pydantic import Field

from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge.references import mean_where
from leakgauge_models.common import Array


class Rmia(Method):
    """Scores R(x). With a `population`, scores the share of its records z with R(x)/R(z) > γ."""

    population: int = Field(default=0, ge=0)
    gamma: float = Field(default=1.0, gt=0)

    def needs(self) -> Needs:
        return Needs(references=True, auxiliary=self.population)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(setup=self.population)

    def prior(self, shares: Array, trained: Array) -> Array:
        """P(x) from the references' p_y [references, records]."""
        return np.asarray(shares.mean(axis=0))

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references, likelihood = context.references, oracle.task.likelihood
        prior = self.prior(likelihood(references.signals), references.trained)
        population = None
        if self.population:
            records = context.auxiliary_sample(self.population)
            shares = likelihood(np.stack([m.auxiliary_signals(records) for m in references.models]))
            outside = self.prior(shares, np.zeros(shares.shape, bool))
            population = np.sort(likelihood(oracle.auxiliary_signals(records)) / outside)

        def score(rows: Array) -> Scored:
            (observed,) = oracle.signals(rows)
            ratios = likelihood(observed) / prior[rows[: len(observed)]]
            if population is None:
                return Scored(ratios)
            return Scored(share_dominated(ratios, population, self.gamma))

        return score


class OfflineRmia(Rmia):
    a: float = Field(default=0.3, ge=0, le=1)

    def prior(self, shares: Array, trained: Array) -> Array:
        return np.asarray(((1 + self.a) * mean_where(shares, ~trained) + 1 - self.a) / 2)


def share_dominated(ratios: Array, sorted_population: Array, gamma: float) -> Array:
    return np.searchsorted(sorted_population, ratios / gamma, side="left") / len(sorted_population)
