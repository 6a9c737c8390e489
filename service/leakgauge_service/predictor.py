"""Runs the served model: its outputs, checked, and the labels that it gives of its own."""

from typing import NamedTuple

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.own_labels import OwnLabels
from leakgauge_models.runtimes.upstream.lone_scores import LoneScoreCheck
from leakgauge_models.tasks import Disclosure, Model
from leakgauge_models.tasks.class_outputs import log_of
from leakgauge_service.refusals import Outcome, Refusal


class Prediction(NamedTuple):
    """A model's outputs, and any labels that it gives by a rule of its own, such as a cut-off."""

    outputs: Array  # [rows, width]; for a classifier, its logits
    own_labels: dict[str, Array]  # columns [rows], by the output's name. Often there are none

    def first_rows(self, count: int) -> "Prediction":
        labels = {name: columns[:count] for name, columns in self.own_labels.items()}
        return Prediction(self.outputs[:count], labels)

    def labels(self, output: str = "") -> Array:
        """Returns that output's labels, or the model's main ones, or else the top-scoring ones."""
        if not self.own_labels:
            return np.asarray(self.outputs.argmax(axis=1))
        return self.own_labels.get(output, next(iter(self.own_labels.values())))


class Predictor:
    """Calls the model, and refuses outputs that must not be served."""

    def __init__(self, model: Model, policy: Disclosure) -> None:
        self._model = model
        self._policy = policy
        self._own_labels: OwnLabels | None = None
        self._lone_scores: LoneScoreCheck | None = None
        if not isinstance(model, ModelAdapter):
            return
        model.share_between_clients()
        self._own_labels = OwnLabels(model)
        gives_scores = model.spec.task.scores_classes and model.kind != "labels"
        if model.runtime.is_remote and gives_scores and model.raw_width == 1:
            self._lone_scores = LoneScoreCheck(model, scores_are_hidden=not policy.is_full)

    @property
    def label_spellings(self) -> dict[str, tuple[str, ...]]:
        """For each of the model's own outputs of labels, how it spells each class."""
        return self._own_labels.spellings if self._own_labels else {}

    def predict(self, inputs: Array, with_labels: bool) -> Prediction:
        policy = self._policy
        # Noise is meant to move labels, and the model's own would show where it had been.
        needs_labels = (with_labels or policy.label_only) and not policy.noise
        if needs_labels and self._own_labels and self._own_labels.spellings:
            prediction = Prediction(*self._own_labels.predict(inputs))
        else:
            prediction = Prediction(self._model.predict(inputs), {})
        require_finite(prediction.outputs)
        if self._lone_scores:
            self._lone_scores.require_scores(prediction.outputs)
        if policy.label_only and prediction.own_labels:
            is_chosen = prediction.labels()[:, None] == np.arange(prediction.outputs.shape[1])
            return prediction._replace(outputs=log_of(is_chosen))
        return prediction


def require_finite(outputs: Array) -> None:
    if not np.isfinite(outputs).all():
        raise Refusal(Outcome.MODEL_FAILED, "the model has no finite output for these inputs")
