"""An ONNX file, run by onnxruntime."""

from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.arrays import Array
from leakgauge_models.labels import label_text
from leakgauge_models.runtimes.base import Columns, Port, Runtime, optional_module
from leakgauge_models.runtimes.options import ModelOptions

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_FATAL_ONLY = 4


class OnnxRuntime(Runtime):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        onnxruntime = optional_module("onnxruntime", "onnx")
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        # Threads that spin between requests starve a client on the same cores.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        self.outputs = options.outputs
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._output = self.take_ports(
            [*map(_port, inputs)], [*map(_port, outputs)], options.output
        )

    def predict(self, inputs: Array, columns: Columns) -> Array:
        (output,) = self._session.run([self._output], self.feeds(inputs, columns))
        if not isinstance(output, list):
            return np.asarray(output)
        # Converted scikit-learn models give each row as a map from label to probability.
        self.classes = tuple(map(label_text, output[0]))
        return np.array([[*row.values()] for row in output])


def _port(node: Any) -> Port:
    if not node.type.startswith("tensor("):
        return Port(node.name, np.dtype(np.float32), (-1, -1))
    element = node.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else -1 for size in node.shape)
    return Port(node.name, np.dtype(_DTYPES.get(element, element)), shape)
