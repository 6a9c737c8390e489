"""The likelihood-ratio attack (Carlini et al.)."""

import numpy as np
from pydantic import Field

from leakgauge.methods import gaussians
from leakgauge.methods.base import Knowledge, Method, Needs, Price, Scored, Scorer, spread
from leakgauge.methods.gaussians import Pooled
from leakgauge.oracles.base import Subject
from leakgauge.views import MOST_VIEWS
from leakgauge_models.common.arrays import Array
from leakgauge_models.tasks.signals import confidence

_POOLED_RECORDS = 2000  # for extra views, which each reference must be run on


class Lira(Method):
    views: int = Field(default=1, ge=1, le=MOST_VIEWS)

    def compare(self, observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
        return gaussians.likelihood_ratio(observed, signals, trained, pooled)

    def needs(self) -> Needs:
        return Needs(references=True, images=self.views > 1)

    def price(self, knowledge: Knowledge) -> Price:
        return Price(self.views, self.views)

    def prepare(self, subject: Subject, knowledge: Knowledge) -> Scorer:
        references = knowledge.models
        trained, limit = references.trained, references.confidence_limit
        plain = references.confidences.clip(-limit, limit)

        def signals(rows: Array) -> Array:
            """φ [views, references, rows]."""
            if self.views == 1:
                return plain[None, :, rows]
            by_model = [confidences(model, rows, self.views) for model in references.models]
            return np.stack(by_model, axis=1).clip(-limit, limit)

        sample = spread(len(subject.labels), _POOLED_RECORDS if self.views > 1 else plain.shape[1])
        pooled = [gaussians.pool(each, trained[:, sample]) for each in signals(sample)]

        def score(rows: Array) -> Scored:
            observed = confidences(subject, rows, self.views).clip(-limit, limit)
            rows = rows[: observed.shape[1]]
            by_view = [
                self.compare(seen, expected, trained[:, rows], variances)
                for seen, expected, variances in zip(observed, signals(rows), pooled, strict=True)
            ]
            return Scored(np.mean(by_view, axis=0))

        return score


class OfflineLira(Lira):
    def compare(self, observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
        return gaussians.standard_score(observed, signals, trained, pooled)


def confidences(subject: Subject, rows: Array, views: int = 1) -> Array:
    """φ [views, rows]."""
    probabilities = subject.probabilities(rows, views)
    labels, floor = subject.labels[rows[: len(probabilities)]], subject.disclosure.floor
    return np.stack([confidence(probabilities[:, n], labels, floor) for n in range(views)])
