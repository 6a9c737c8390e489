"""Regression of one number. Outputs and replies are predictions, and the signal is the residual."""

from typing import Self

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, some_of
from leakgauge_models.inputs import numerals
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.protocols import LabelledRecords, OutputSpec
from leakgauge_models.tasks.traits import R_SQUARED, Quality, Words

_GREATEST_EXPONENT = 700  # past it, a likelihood would round to 0


class Regression(Task):
    """Residuals are in standard deviations of the labels, so that no method needs their units."""

    name = "regression"
    words = Words(
        measure_title=R_SQUARED,
        measure_format=".3f",
        poor_fit=(
            "The model's R² on its own members is {accuracy:.2f}, no better than their mean's. "
            "Its inputs, or the labels' units, may not be those of training."
        ),
        first_misreadings=(
            "a label that was transformed, as by a logarithm, or is in other units",
            "an offset such as exposure",
        ),
    )
    protocol = "inference"
    main_quality = R_SQUARED
    measures = (R_SQUARED,)
    predicts_numbers = True
    unit = 1.0  # of residuals, until `scaled_to` sets it

    @classmethod
    def claims(cls, spec: OutputSpec) -> bool:
        return not spec.classes

    def labels(self, data: LabelledRecords, owner: str) -> Array:
        return self.training_labels(data)

    @classmethod
    def training_labels(cls, data: LabelledRecords) -> Array:
        marks = numerals.decimal_marks(data.classes)
        if not marks:
            texts = [name for name in data.classes if numerals.read_number(name, ".") is None]
            raise LeakgaugeError(
                f"The model is a regressor, and the labels {some_of(texts)} are not numbers. "
                "Check --label, or mend those records."
            )
        numbers = numerals.read_numbers(data.classes, max(marks))
        return np.asarray(np.array([numbers[name] for name in data.classes], float)[data.y])

    def scaled_to(self, labels: Array) -> Self:
        scaled = type(self)(self.spec)
        scaled.unit = float(labels.std()) or 1.0
        return scaled

    def require_policy(self, policy: Disclosure) -> None:
        others = policy.model_dump(exclude_defaults=True, exclude={"noise", "decimals"})
        if others:
            raise LeakgaugeError(
                f"[disclosure] {min(others)} is for classifiers. A regressor takes noise and "
                "decimals."
            )

    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        return policy.rounded(policy.noisy(outputs, random)).astype(np.float32)

    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        return np.asarray((labels - replies[:, 0].astype(np.float64)) / self.unit)

    def loss(self, signals: Array) -> Array:
        return signals**2

    def likelihood(self, signals: Array) -> Array:
        return np.asarray(np.exp(-np.minimum(signals**2 / 2, _GREATEST_EXPONENT)))

    def accuracy(self, outputs: Array, labels: Array) -> float:
        return float(1 - np.mean((labels - outputs[:, 0]) ** 2) / (labels.var() or 1.0))

    @classmethod
    def errors(cls, outputs: Array, labels: Array) -> Array:
        """Gives the squared residuals."""
        return np.asarray((outputs[:, 0] - labels) ** 2, float)

    @classmethod
    def qualities(cls, errors: Array, labels: Array) -> dict[str, Quality]:
        spreads = (labels - labels.mean()) ** 2
        total = spreads.sum() or len(labels)
        unexplained = errors.sum() / total
        parts = (unexplained * spreads - errors) / total
        return {R_SQUARED: Quality(float(1 - unexplained), parts, is_share=False)}

    @classmethod
    def outputs_behind(cls, replies: Array) -> Array:
        return replies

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
