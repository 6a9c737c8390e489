"""The robust membership inference attack (Zarifzadeh et al.)."""

import numpy as np
from pydantic import Field

from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge.references import mean_where
from leakgauge_models.common import Array


class Rmia(Method):
    """Scores R(x) = Pr(x | θ) / Pr(x), where θ is the target and Pr(x | θ) is its p_y.

    With a `population`, it scores the share of that many auxiliary records z with R(x) / R(z) > γ.
    """

    population: int = Field(default=0, ge=0)
    gamma: float = Field(default=1.0, gt=0)

    def needs(self) -> Needs:
        return Needs(references=True, auxiliary=self.population)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(setup=self.population)

    def prior(self, likelihoods: Array, trained: Array) -> Array:
        """Pr(x) [records]: the mean of the references' Pr(x | θ') [references, records]."""
        return np.asarray(likelihoods.mean(axis=0))

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references = context.references
        likelihood = oracle.task.likelihood
        prior = self.prior(likelihood(references.signals), references.trained)
        population = self._population_ratios(oracle, context) if self.population else None

        def score(rows: Array) -> Scored:
            (observed,) = oracle.signals(rows)
            ratios = likelihood(observed) / prior[rows[: len(observed)]]
            if population is None:
                return Scored(ratios)
            return Scored(share_dominated(ratios, population, self.gamma))

        return score

    def _population_ratios(self, oracle: Oracle, context: AttackContext) -> Array:
        """R(z) [population], sorted. Every reference is OUT for an auxiliary record."""
        records = context.auxiliary_sample(self.population)
        signals = [model.auxiliary_signals(records) for model in context.references.models]
        likelihoods = oracle.task.likelihood(np.stack(signals))
        prior = self.prior(likelihoods, np.zeros(likelihoods.shape, bool))
        return np.sort(oracle.task.likelihood(oracle.auxiliary_signals(records)) / prior)


class OfflineRmia(Rmia):
    """RMIA with OUT references alone. `a` scales their mean to stand in for the IN ones'."""

    a: float = Field(default=0.3, ge=0, le=1)

    def prior(self, likelihoods: Array, trained: Array) -> Array:
        """Pr(x) = ((1 + a) · Pr(x)_OUT + 1 − a) / 2, [records]."""
        return np.asarray(((1 + self.a) * mean_where(likelihoods, ~trained) + 1 - self.a) / 2)


def share_dominated(ratios: Array, sorted_population: Array, gamma: float) -> Array:
    """Pr_z[R(x) / R(z) > γ] for each R(x) [records], from the sorted R(z) [population]."""
    return np.searchsorted(sorted_population, ratios / gamma, side="left") / len(sorted_population)
