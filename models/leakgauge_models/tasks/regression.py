"""Regression of one number. Outputs and replies are predictions, and the signal is the residual."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, some_of
from leakgauge_models.inputs import numerals
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.disclosure import Disclosure

if TYPE_CHECKING:
    from leakgauge_models.data import Dataset
    from leakgauge_models.tasks.spec import ModelSpec

_GREATEST_EXPONENT = 700  # past it, a likelihood would round to 0


class Regression(Task):
    """Residuals are in standard deviations of the labels, so that no method needs their units."""

    name, measure, unit = "regression", "R²", 1.0

    @classmethod
    def claims(cls, spec: ModelSpec) -> bool:
        return not spec.classes

    def labels(self, data: Dataset, owner: str) -> Array:
        marks = numerals.decimal_marks(data.classes)
        if not marks:
            texts = [name for name in data.classes if numerals.read_number(name, ".") is None]
            raise LeakgaugeError(
                f"The model is a regressor, and the labels {some_of(texts)} are not numbers. "
                "Check --label, or mend those records."
            )
        numbers = numerals.read_numbers(data.classes, max(marks))
        return np.asarray(np.array([numbers[name] for name in data.classes], float)[data.y])

    def scaled_to(self, labels: Array) -> Regression:
        scaled = type(self)(self.spec)
        scaled.unit = float(labels.std()) or 1.0
        return scaled

    def require_policy(self, policy: Disclosure) -> None:
        if others := policy.model_dump(exclude_defaults=True, exclude={"noise", "decimals"}):
            raise LeakgaugeError(
                f"[disclosure] {min(others)} is for classifiers. A regressor takes noise and "
                "decimals."
            )

    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        noisy = policy.noisy(outputs, random)
        return (noisy if policy.decimals is None else noisy.round(policy.decimals)).astype("f4")

    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        return np.asarray((labels - replies[:, 0].astype(np.float64)) / self.unit)

    def loss(self, signals: Array) -> Array:
        return signals**2

    def likelihood(self, signals: Array) -> Array:
        return np.asarray(np.exp(-np.minimum(signals**2 / 2, _GREATEST_EXPONENT)))

    def accuracy(self, outputs: Array, labels: Array) -> float:
        return float(1 - np.mean((labels - outputs[:, 0]) ** 2) / (labels.var() or 1.0))

    def differences(self, first: Array, second: Array) -> Array:
        # A float32 keeps seven digits, however little the labels vary.
        scale = np.maximum(self.unit, np.abs(first[:, 0]) / 100)
        return np.asarray(np.abs(first[:, 0] - second[:, 0]) / scale)

    def outputs(self, raw: Array, kind: OutputKind | None) -> Array:
        if raw.shape[1] != 1 or raw.dtype.kind not in "iuf":
            raise ModelFailed(
                f"A regressor gives one number a record, and this model gave {raw.shape[1]} of "
                f"the type {raw.dtype}. Give a function that picks one."
            )
        if not np.isfinite(raw).all():
            raise ModelFailed("The model gave NaN or infinity.", "the model has no finite output")
        return raw.astype(np.float64)
