"""A model that is a user's own Python function."""

import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.common.sharing import Turns
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.column_names import recorded_order, sample_frame
from leakgauge_models.runtimes.general_options import GeneralOptions

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")
# How torch names the two types, in its errors for a float32 layer that is given float64.
_DOUBLE = re.compile("double|float64", re.I)
_FLOAT = re.compile(r"float(?!64)", re.I)


def required_inputs(function: Callable[..., Any]) -> list[str]:
    """Names the parameters that have no default, or none if the function does not show them."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and parameter.default is parameter.empty
    ]


def in_either_precision(call: Callable[[Any], T], x: Any) -> T:
    """Calls it on an array or a DataFrame, and again in float32 if torch refuses float64."""
    try:
        return call(x)
    except (RuntimeError, ValueError) as error:
        is_about_types = _DOUBLE.search(str(error)) and _FLOAT.search(str(error))
        if not is_about_types or isinstance(x, list):
            raise
    return call(as_float32(x))


def as_float32(x: "Array | DataFrame") -> "Array | DataFrame":
    if isinstance(x, np.ndarray):
        return x.astype(np.float32)
    return x.astype(dict.fromkeys(x.select_dtypes("number"), np.float32))


class CallableRuntime(Runtime):
    """A model that is called on a DataFrame or an array."""

    runs_alone = True  # since it may not be safe in two threads

    def __init__(self, model: Callable[[Any], Any]) -> None:
        self._model = model
        self._turns = Turns()

    @classmethod
    def wrap(cls, model: Any, options: GeneralOptions) -> Runtime | None:
        function = getattr(model, "predict_proba", model)
        if not callable(function):
            return None
        names = required_inputs(function)
        if len(names) > 1:
            raise LeakgaugeError(
                f"The model has several inputs: {some_of(names)}. Wrap it in a function that takes "
                "one batch, splits that into these inputs, and calls yours."
            )
        return cls(function)

    def learn_columns(self, data: Dataset) -> None:
        if not self.columns and (frame := sample_frame(data)) is not None:
            self.columns = recorded_order(self._model, self._call, frame)

    def deployable(self, clone: Any) -> Any:
        return clone._model

    def predict(self, inputs: Array, columns: Columns) -> Array:
        return self._call(cells.as_argument(inputs, columns))

    def predict_frame(self, frame: "DataFrame") -> Array:
        return self._call(frame.reset_index(drop=True))

    def _call(self, x: Any) -> Array:
        with self._turns.taken():
            output = in_either_precision(self._model, x)
        # A torch tensor may carry a gradient, or be on a GPU.
        return np.asarray(output.numpy(force=True) if hasattr(output, "detach") else output)
