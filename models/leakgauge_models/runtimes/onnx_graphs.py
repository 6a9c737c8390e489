"""An ONNX file, run by onnxruntime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import Array, label_text, optional_module
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs import Columns, Port
from leakgauge_models.runtimes import onnx_inspection
from leakgauge_models.runtimes.general_options import GeneralOptions
from leakgauge_models.runtimes.ports import RuntimeWithPorts
from leakgauge_models.tasks import Regression

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_FATAL_ONLY = 4  # a level of onnxruntime's log


class OnnxRuntime(RuntimeWithPorts):
    suffixes = (".onnx",)

    @classmethod
    def load(cls, path: Path, options: GeneralOptions) -> Any:
        return cls(path, options)

    def __init__(self, path: Path, options: GeneralOptions) -> None:
        self._session = _session(path)
        self.outputs = options.outputs
        is_described = options.outputs or options.classes or options.task
        if not is_described and onnx_inspection.is_regressor(path):
            self.task = Regression
        inputs = [_port(node) for node in self._session.get_inputs()]
        outputs = [_port(node) for node in self._session.get_outputs()]
        self._output = self.take_ports(inputs, outputs, options.output)
        # Only these can hold labels: whole numbers or text, one a row.
        others = [port for port in outputs if port.name != self._output]
        self._others = [port.name for port in others if port.dtype.kind != "f" and port.is_single]
        self._trees = onnx_inspection.trees_that_vote(path)
        text = super().schema.text
        self._categories = onnx_inspection.categories_of(path, text) if text else {}

    @property
    def schema(self) -> TableSchema:
        return super().schema.changed(categories=self._categories)

    def predict(self, inputs: Array, columns: Columns) -> Array:
        return self.predict_with(inputs, columns, ())[0]

    def other_outputs(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        _, *others = self.predict_with(inputs, columns, self._others)
        return dict(zip(self._others, others, strict=True))

    def predict_with(self, inputs: Array, columns: Columns, names: Sequence[str]) -> list[Array]:
        output, *others = self._session.run([self._output, *names], self.feeds(inputs, columns))
        if isinstance(output, list):
            # Converted scikit-learn models give each row as a map from label to probability.
            self.classes = tuple(map(label_text, output[0]))
            output = [list(row.values()) for row in output]
        output = np.asarray(output)
        if self._trees and output.dtype.kind == "f":
            output = _whole_votes(output, self._trees)
        return [output, *others]


def _session(path: Path) -> Any:
    onnxruntime = optional_module("onnxruntime", "onnx")
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    # Threads that spin between requests starve a client on the same cores.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])


def _whole_votes(shares: Array, trees: int) -> Array:
    """Undoes the rounding of a float32 sum, which would break ties and make 1e-6 of a 0."""
    exact = np.rint(shares.astype(np.float64) * trees) / trees
    return np.where(np.abs(shares - exact) <= trees * np.finfo(np.float32).eps / 4, exact, shares)


def _port(node: Any) -> Port:
    if not node.type.startswith("tensor("):
        return Port(node.name, np.dtype(np.float32), (-1, -1))
    element = node.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else -1 for size in node.shape)
    return Port(node.name, np.dtype(_DTYPES.get(element, element)), shape)
