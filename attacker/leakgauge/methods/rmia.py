"""The robust membership inference attack (Zarifzadeh et al.)."""

import numpy as np
from pydantic import Field
from scipy.special import expit

from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer
from leakgauge.methods.lira import confidences
from leakgauge.oracles.base import Oracle
from leakgauge.references.reference_set import in_and_out
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.tasks.signals import confidence


class Rmia(Method):
    """Scores R(x). With a `population`, scores the share of its records z with R(x)/R(z) > γ."""

    population: int = Field(default=0, ge=0)
    gamma: float = Field(default=1.0, gt=0)

    def needs(self) -> Needs:
        return Needs(references=True, auxiliary=self.population)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(setup=self.population)

    def prior(self, shares: Array, trained: Array | None) -> Array:
        """P(x) from the references' p_y [references, records]. A population record has no IN."""
        mean: Array = shares.mean(axis=0)
        return mean

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        references = context.models
        prior = self.prior(expit(references.confidences), references.trained)
        population = None
        if self.population:
            records = context.auxiliary_sample(self.population)
            shares = np.stack([_label_shares(model, records) for model in references.models])
            population = np.sort(_label_shares(oracle, records) / self.prior(shares, None))

        def score(rows: Array) -> Scored:
            (observed,) = confidences(oracle, rows)
            ratios = expit(observed) / prior[rows[: len(observed)]]
            if population is None:
                return Scored(ratios)
            return Scored(share_dominated(ratios, population, self.gamma))

        return score


class OfflineRmia(Rmia):
    a: float = Field(default=0.3, ge=0, le=1)

    def prior(self, shares: Array, trained: Array | None) -> Array:
        outside = shares if trained is None else in_and_out(shares, trained)[1]
        estimate: Array = ((1 + self.a) * outside.mean(axis=0) + 1 - self.a) / 2
        return estimate


def share_dominated(ratios: Array, sorted_population: Array, gamma: float) -> Array:
    return np.searchsorted(sorted_population, ratios / gamma, side="left") / len(sorted_population)


def _label_shares(oracle: Oracle, records: Dataset) -> Array:
    labels = records.columns_in(oracle.spec.classes, "the target's")
    probabilities = oracle.auxiliary_probabilities(records)
    shares: Array = expit(confidence(probabilities, labels, oracle.disclosure.floor))
    return shares
