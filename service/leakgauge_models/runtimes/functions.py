"""A model that is a user's own Python function."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.runtimes.base import ModelOptions, Runtime
from leakgauge_models.runtimes.column_names import recorded_order, sample_frame

if TYPE_CHECKING:
    from pandas import DataFrame


class CallableRuntime(Runtime):
    """A model that is called on a DataFrame or an array."""

    def __init__(self, model: Callable[[Any], Any]) -> None:
        self._model, self._lock = model, threading.Lock()

    @classmethod
    def wrap(cls, model: Any, options: ModelOptions) -> Runtime | None:
        function = getattr(model, "predict_proba", model)
        return cls(function) if callable(function) else None

    def learn_columns(self, data: Dataset) -> None:
        if not self.columns and (frame := sample_frame(data)) is not None:
            self.columns = recorded_order(self._model, self._call, frame)

    def deployable(self, clone: Any) -> Any:
        return clone._model

    def predict(self, inputs: Array, columns: Columns) -> Array:
        return self._call(cells.as_argument(inputs, columns))

    def predict_frame(self, frame: "DataFrame") -> Array:
        return self._call(frame.reset_index(drop=True))

    def _call(self, given: Any) -> Array:
        with self._lock:
            output = self._model(given)
        # A torch tensor may carry a gradient, or be on a GPU.
        return np.asarray(output.numpy(force=True) if hasattr(output, "detach") else output)
