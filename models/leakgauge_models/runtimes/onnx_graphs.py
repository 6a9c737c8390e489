"""An ONNX file, run by onnxruntime."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import Array, label_text, optional_module
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs import Columns, Port
from leakgauge_models.runtimes.base import ModelOptions, Runtime
from leakgauge_models.tasks import Regression

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_FATAL_ONLY, _FOREST = 4, "TreeEnsembleClassifier"


class OnnxRuntime(Runtime):
    suffixes = (".onnx",)

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        return cls(path, options)

    def __init__(self, path: Path, options: ModelOptions) -> None:
        onnxruntime = optional_module("onnxruntime", "onnx")
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        # Threads that spin between requests starve a client on the same cores.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        self.outputs = options.outputs
        if not options.outputs and not options.classes and options.task is None:
            self.task = Regression if _is_regressor(path) else None
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._output = self.take_ports(
            [*map(_port, inputs)], [*map(_port, outputs)], options.output
        )
        # Only these can hold labels: whole numbers or text, one a row.
        ports = [port for port in map(_port, outputs) if port.name != self._output]
        self._others = [port.name for port in ports if port.dtype.kind != "f" and port.is_single]
        self._trees = _trees_that_vote(path)
        text = super().schema.text
        self._categories = categories_of(_graph(path), text) if text else {}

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
            output = [[*row.values()] for row in output]
        output = np.asarray(output)
        if self._trees and output.dtype.kind == "f":
            output = _whole_votes(output, self._trees)
        return [output, *others]


def _graph(path: Path) -> Any:
    return optional_module("onnx", "onnx").load_from_string(path.read_bytes()).graph


def _is_regressor(path: Path) -> bool:
    """Whether the graph's one output comes straight from a regression operator."""
    if b"Regressor" not in path.read_bytes():
        return False
    moving = {"Cast", *_UNCHANGED}
    kinds = [node.op_type for node in _graph(path).node if node.op_type not in moving]
    return bool(kinds) and kinds[-1].endswith("Regressor")


def _trees_that_vote(path: Path) -> int | None:
    """The number of trees, where the graph is a forest whose votes are its output."""
    if _FOREST.encode() not in path.read_bytes():
        return None
    found = [node for node in _graph(path).node if node.op_type == _FOREST]
    if len(found) != 1:
        return None
    attributes = {attribute.name: attribute for attribute in found[0].attribute}
    if "post_transform" in attributes and attributes["post_transform"].s != b"NONE":
        return None
    return len(set(attributes["nodes_treeids"].ints))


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


# Where fills in missing cells, and takes the others from its last input.
_UNCHANGED = {"Identity": 0, "Reshape": 0, "Flatten": 0, "Squeeze": 0, "Where": -1}
_SELECTING = ("Gather", "ArrayFeatureExtractor")


def categories_of(graph: Any, columns: Sequence[str]) -> dict[str, frozenset[str]]:
    """Finds the categories of the inputs `columns`, following text that is only moved about."""
    to_array = optional_module("onnx", "onnx").numpy_helper.to_array
    constants = {each.name: each for each in graph.initializer}
    holds = {name: [name] for name in columns}
    known = defaultdict[str, set[str]](set)
    for node in graph.node:
        given, made = [holds.get(name, []) for name in node.input], node.output[0]
        if not any(given):
            continue
        if node.op_type == "Concat" and all(given):
            holds[made] = [column for part in given for column in part]
        elif node.op_type in _UNCHANGED:
            holds[made] = given[_UNCHANGED[node.op_type]]
        elif node.op_type in _SELECTING and node.input[1] in constants:
            places = to_array(constants[node.input[1]]).ravel()
            holds[made] = [given[0][place] for place in places if place < len(given[0])]
        elif listed := _listed(node):
            for column in given[0]:
                known[column] |= listed
    return {column: frozenset(texts) for column, texts in known.items()}


def _listed(node: Any) -> set[str]:
    lists = {attribute.name: attribute.strings for attribute in node.attribute}
    keys = lists.get("keys_strings", ())
    # A LabelEncoder with one key is how an imputer finds missing cells.
    texts = lists.get("cats_strings") or (keys if len(keys) > 1 else ())
    return {text.decode() for text in texts} - {""}
