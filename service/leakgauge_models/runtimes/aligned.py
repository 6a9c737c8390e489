"""A model with its inputs and its classes in the order of the candidates."""

from collections.abc import Mapping

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.labels import label_text
from leakgauge_models.data.table_options import places_among
from leakgauge_models.inputs.spec import Gradients, ModelSpec
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.outputs import MIN_PROBABILITY


class Aligned:
    """A class that the model never met, as a rare one may be, gets a probability of 0."""

    def __init__(self, own: ModelAdapter, spec: ModelSpec, meanings: Mapping[str, str]) -> None:
        """`meanings` has the label that each of the model's own stands for, where they differ."""
        self.own, self.spec = own, spec
        self.fingerprint, self.endpoints = own.fingerprint, own.endpoints
        classes = [meanings.get(name, name) for name in own.spec.classes]
        place = {label_text(name).casefold(): n for n, name in enumerate(classes)}
        place |= {name: number for number, name in enumerate(classes)}
        self._places = np.array(
            [place.get(name, place.get(label_text(name).casefold(), -1)) for name in spec.classes]
        )

    def logits(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty((0, len(self._places)))
        return self._reordered(self.own.logits(self._own_form(inputs)))

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        answer = self.own.gradients(inputs, self._places[labels].clip(min=0), of_confidence)
        return Gradients(self._reordered(answer.logits), answer.loss, answer.gradient)

    def _own_form(self, inputs: Array) -> Array:
        if not self.own.spec.columns:
            return inputs
        if not self.spec.columns:
            return inputs.astype(object)
        return inputs[:, places_among(self.spec.columns, self.own.spec.columns)]

    def _reordered(self, logits: Array) -> Array:
        never = logits.max(axis=1, keepdims=True) + np.log(MIN_PROBABILITY)
        return np.concatenate([logits, never], axis=1)[:, self._places]
