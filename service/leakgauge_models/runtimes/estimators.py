"""A scikit-learn estimator or Pipeline."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.data.table_options import Wanted
from leakgauge_models.errors import LeakgaugeError, describe
from leakgauge_models.labels import label_text
from leakgauge_models.runtimes.base import Columns, InputsRefused, Port, Runtime
from leakgauge_models.runtimes.fitted_columns import FittedColumns
from leakgauge_models.runtimes.options import OutputKind

if TYPE_CHECKING:
    from pandas import DataFrame

_METHODS: dict[OutputKind, str] = {
    "probabilities": "predict_proba",
    "logits": "decision_function",
    "labels": "predict",
}
_TYPES_HINT = "If it was trained on dates or categories, give Parquet files, which keep types."


class EstimatorRuntime(Runtime):
    def __init__(self, estimator: Any, outputs: OutputKind | None = None) -> None:
        _require_classifier(estimator)
        self.estimator = estimator
        offered = [kind for kind, method in _METHODS.items() if hasattr(estimator, method)]
        self.outputs = outputs if outputs in offered else offered[0]
        self._fitted = FittedColumns(estimator)
        self.columns = self._fitted.wanted.columns
        if not self.columns and hasattr(estimator, "n_features_in_"):
            self.inputs = [Port("input", np.dtype(np.float64), (-1, estimator.n_features_in_))]
        if hasattr(estimator, "classes_"):
            self.classes = tuple(map(label_text, estimator.classes_))

    @property
    def wanted(self) -> Wanted:
        return self._fitted.wanted

    def predict(self, inputs: Array, columns: Columns) -> Array:
        try:
            return self._call(self.own_inputs(inputs, columns))
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            has_text = cells.are_cells(inputs) and cells.text_columns(inputs).any()
            said = f"The model failed: {describe(error)} {_TYPES_HINT * bool(has_text)}"
            raise InputsRefused(said.strip(), "the model cannot take these inputs") from None

    def predict_frame(self, frame: "DataFrame") -> Array:
        return self._call(frame if self.columns else frame.to_numpy())

    def own_inputs(self, inputs: Array, columns: Columns) -> Any:
        """A DataFrame or a matrix, as it was fitted on."""
        if not cells.are_cells(inputs):
            return inputs.reshape(len(inputs), -1)
        frame = cells.to_frame(inputs, columns or [*map(str, range(inputs.shape[1]))])
        return self._fitted.as_met(frame) if self.columns else frame.to_numpy()

    def _call(self, given: Any) -> Array:
        return np.asarray(getattr(self.estimator, _METHODS[self.outputs or "labels"])(given))


def _require_classifier(estimator: Any) -> None:
    from sklearn.base import is_regressor

    # An estimator that does not derive from scikit-learn's classes has no tags to ask.
    with suppress(AttributeError):
        if is_regressor(estimator):
            last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
            raise LeakgaugeError(
                f"{type(last).__name__} is a regressor. leakgauge takes classifiers only."
            )
