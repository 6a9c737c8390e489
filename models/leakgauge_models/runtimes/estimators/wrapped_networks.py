"""An estimator round a torch network, such as skorch's, which may take float32 alone."""

import copy
import sys
from typing import Any

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Columns, Layout
from leakgauge_models.runtimes.base import ModelFormat, Runtime
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.runtimes.functions import as_float32, in_either_precision
from leakgauge_models.runtimes.general_options import GeneralOptions


class WrappedNetworkFormat(ModelFormat):
    @classmethod
    def wrap(cls, model: Any, options: GeneralOptions) -> Runtime | None:
        return WrappedNetworkRuntime(model, options.outputs) if wraps_network(model) else None


def wraps_network(estimator: Any) -> bool:
    """Whether it holds a torch module or its class, also last in a Pipeline or inside a search."""
    is_estimator = hasattr(estimator, "get_params") and hasattr(estimator, "predict")
    if not is_estimator or "torch" not in sys.modules:
        return False
    if hasattr(estimator, "steps"):
        return wraps_network(estimator.steps[-1][1])
    for part in getattr(estimator, "__dict__", {}).values():
        kind = part if isinstance(part, type) else type(part)
        if issubclass(kind, sys.modules["torch"].nn.Module) or wraps_network(part):
            return True
    return False


class WrappedNetworkRuntime(EstimatorRuntime):
    _refuses_float64 = False  # as its first batch shows

    def fit_clone(self, data: Dataset, layout: Layout, seed: int) -> Any:
        # Fitting finds the type for itself, since the labels may have to change with it.
        unsettled = copy.copy(self)
        unsettled._refuses_float64 = False
        return EstimatorRuntime.fit_clone(unsettled, data, layout, seed)

    def as_fitted(self, inputs: Array, columns: Columns, named: bool = False) -> Any:
        """Makes a matrix, unless it names its columns: skorch takes a frame for several inputs."""
        x = super().as_fitted(inputs, columns)
        return as_float32(x) if self._refuses_float64 else x

    def _call(self, x: Any) -> Array:
        def call(converted: Any) -> Array:
            answer = EstimatorRuntime._call(self, converted)
            if converted is not x:
                self._refuses_float64 = True
            return answer

        return in_either_precision(call, x)
