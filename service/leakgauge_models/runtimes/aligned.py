"""A model with its inputs and its classes in the order of the candidates."""

from collections.abc import Mapping

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.common.labels import label_text
from leakgauge_models.inputs import ModelSpec, cells
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.tasks import Gradients, task_of
from leakgauge_models.tasks.class_outputs import MIN_PROBABILITY


class Aligned:
    """A model in the candidates' order. A class that it never met gets a probability of 0."""

    def __init__(self, own: ModelAdapter, spec: ModelSpec, meanings: Mapping[str, str]) -> None:
        """Lines it up. `meanings` has the label that each of its own codes stands for."""
        self.own, self.spec = own, spec if own.spec.classes else spec.changed(classes=())
        self.fingerprint, self.endpoints = own.fingerprint, own.endpoints
        classes = [meanings.get(name, name) for name in own.spec.classes]
        place = {label_text(name).casefold(): n for n, name in enumerate(classes)}
        place |= {name: number for number, name in enumerate(classes)}
        self._places = np.array(
            [place.get(name, place.get(label_text(name).casefold(), -1)) for name in spec.classes]
        )

    def predict(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty((0, task_of(self.spec).width))
        own_form = cells.rearranged(inputs, self.spec.columns, self.own.spec.columns)
        outputs = self.own.predict(own_form)
        return self._reordered(outputs) if self.spec.classes else outputs

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        answer = self.own.gradients(inputs, self._places[labels].clip(min=0), of_confidence)
        return Gradients(self._reordered(answer.logits), answer.loss, answer.gradient)

    def _reordered(self, logits: Array) -> Array:
        never = logits.max(axis=1, keepdims=True) + np.log(MIN_PROBABILITY)
        return np.concatenate([logits, never], axis=1)[:, self._places]
