"""One query a record, and no references."""

from abc import abstractmethod

import numpy as np

from leakgauge.methods.base import AttackContext, Method, Needs, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge.searches.label_walk import LabelWalk
from leakgauge_models.common import Array
from leakgauge_models.tasks import Classification, classification


class Loss(Method):
    """Scores minus the loss (Yeom et al.): a model fits its members better."""

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        def score(rows: Array) -> Scored:
            (signals,) = oracle.signals(rows)  # one view of each record
            return Scored(-oracle.task.loss(signals))

        return score


class _OfProbabilities(Method):
    """A method that is one formula of a classifier's probabilities."""

    def needs(self) -> Needs:
        return Needs(task=Classification)

    @abstractmethod
    def formula(self, probabilities: Array, labels: Array, floor: float) -> Array:
        """Scores [rows] from p [rows, classes] and y [rows]. No p counts as below `floor`."""

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        def score(rows: Array) -> Scored:
            probabilities = oracle.replies(rows)[:, 0]
            labels = oracle.labels[rows[: len(probabilities)]]
            return Scored(self.formula(probabilities, labels, oracle.disclosure.floor))

        return score


class Softmax(_OfProbabilities):
    def formula(self, probabilities: Array, labels: Array, floor: float) -> Array:
        """max p, rebuilt in float64 from the other classes, as the float32 one saturates."""
        top = classification.top_confidence(probabilities, floor)
        return np.exp(-classification.loss_from_confidence(top))


class Entropy(_OfProbabilities):
    def formula(self, probabilities: Array, labels: Array, floor: float) -> Array:
        """Σ p ln p."""
        return -classification.entropy(probabilities, floor)


class ModifiedEntropy(_OfProbabilities):
    def formula(self, probabilities: Array, labels: Array, floor: float) -> Array:
        """(1 − p_y) ln p_y + Σ p_i ln(1 − p_i) over i ≠ y (Song and Mittal)."""
        return -classification.modified_entropy(probabilities, labels, floor)


class Correctness(Method):
    """Scores 1 for a right label, by a label walk that ends after the record itself."""

    def needs(self) -> Needs:
        return Needs("label", task=Classification)

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        def score(rows: Array) -> Scored:
            if not context.candidates.spec.can_move:
                return Scored(oracle.is_right_as_it_is(rows, context.candidates).astype(float))
            outcomes = oracle.search(LabelWalk(iterations=1), rows, context.seed)
            return Scored((outcomes.counts > 0).astype(float))

        return score
