"""Single-label classification. Outputs are logits, replies probabilities, and the signal is φ."""

from collections.abc import Sequence

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ModelSpec
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_outputs import OutputKind, kind_of, to_logits, usual_classes
from leakgauge_models.tasks.confidence import (
    confidence,
    confidence_from_logits,
    loss_from_confidence,
)
from leakgauge_models.tasks.disclosure import Disclosure


class Classification(Task):
    name, endpoints = "classification", ("score", "label")

    @classmethod
    def claims(cls, spec: ModelSpec) -> bool:
        return bool(spec.classes)

    def labels(self, data: Dataset, owner: str) -> Array:
        return data.columns_in(self.spec.classes, owner)

    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        return policy.probabilities(outputs, random)

    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        return confidence(replies, labels, policy.floor)

    def loss(self, signals: Array) -> Array:
        return loss_from_confidence(signals)

    def accuracy(self, outputs: Array, labels: Array) -> float:
        return float((outputs.argmax(axis=1) == labels).mean())

    def exact_loss(self, outputs: Array, labels: Array) -> Array:
        return loss_from_confidence(confidence_from_logits(outputs, labels))

    def likelihood(self, signals: Array) -> Array:
        from scipy.special import expit

        return np.asarray(expit(signals))

    def signal_limit(self, signals: Array, policy: Disclosure) -> float:
        """Gives half a step past the most confident output short of 1."""
        # A forest's votes move in steps. Its 0, floored as a float's, would dwarf all the others.
        floored = (sizes := np.abs(signals)) > -np.log(policy.floor) - 0.1
        return float(sizes[~floored].max(initial=0) + np.log(2)) if floored.any() else np.inf

    @classmethod
    def classes(
        cls, stated: tuple[str, ...] | None, width: int | None, labels: Sequence[str]
    ) -> tuple[str, ...]:
        classes = stated or usual_classes(width, labels)
        if len(set(classes)) < max(2, len(classes)):
            raise LeakgaugeError("A model has two or more classes, each with a name of its own.")
        return classes

    @classmethod
    def output_kind(cls, raw: Array, declared: OutputKind | None) -> OutputKind | None:
        return kind_of(raw, declared)

    def outputs(self, raw: Array, kind: OutputKind | None) -> Array:
        return to_logits(raw, kind or "logits", self.spec.classes)
