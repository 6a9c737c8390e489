"""What an ONNX graph's operators show of the model that it was converted from."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from leakgauge_models.common import optional_module

_FOREST = "TreeEnsembleClassifier"
# Operators that pass values on, each with the place of the input that holds them. Where fills in
# missing cells, and takes the others from its last input.
_UNCHANGED = {"Identity": 0, "Reshape": 0, "Flatten": 0, "Squeeze": 0, "Where": -1}
_SELECTING = ("Gather", "ArrayFeatureExtractor")


def is_regressor(path: Path) -> bool:
    """Whether the graph's one output comes straight from a regression operator."""
    if b"Regressor" not in path.read_bytes():
        return False
    moving = {"Cast", *_UNCHANGED}
    kinds = [node.op_type for node in _graph(path).node if node.op_type not in moving]
    return bool(kinds) and kinds[-1].endswith("Regressor")


def trees_that_vote(path: Path) -> int | None:
    """Counts the trees, where the graph is a forest whose votes are its output."""
    if _FOREST.encode() not in path.read_bytes():
        return None
    forests = [node for node in _graph(path).node if node.op_type == _FOREST]
    if len(forests) != 1:
        return None
    attributes = {attribute.name: attribute for attribute in forests[0].attribute}
    if "post_transform" in attributes and attributes["post_transform"].s != b"NONE":
        return None
    return len(set(attributes["nodes_treeids"].ints))


def categories_of(path: Path, columns: Sequence[str]) -> dict[str, frozenset[str]]:
    """Finds the categories of the inputs `columns`, following text that is only moved about."""
    graph = _graph(path)
    to_array = optional_module("onnx", "onnx").numpy_helper.to_array
    constants = {constant.name: constant for constant in graph.initializer}
    holds = {name: [name] for name in columns}  # the input columns in each tensor
    known = defaultdict[str, set[str]](set)
    for node in graph.node:
        inputs = [holds.get(name, []) for name in node.input]
        output = node.output[0]
        if not any(inputs):
            continue
        if node.op_type == "Concat" and all(inputs):
            holds[output] = [column for part in inputs for column in part]
        elif node.op_type in _UNCHANGED:
            holds[output] = inputs[_UNCHANGED[node.op_type]]
        elif node.op_type in _SELECTING and node.input[1] in constants:
            places = to_array(constants[node.input[1]]).ravel()
            holds[output] = [inputs[0][place] for place in places if place < len(inputs[0])]
        elif listed := _categories_listed_by(node):
            for column in inputs[0]:
                known[column] |= listed
    return {column: frozenset(texts) for column, texts in known.items()}


def _graph(path: Path) -> Any:
    return optional_module("onnx", "onnx").load_from_string(path.read_bytes()).graph


def _categories_listed_by(node: Any) -> set[str]:
    lists = {attribute.name: attribute.strings for attribute in node.attribute}
    keys = lists.get("keys_strings", ())
    # A LabelEncoder with one key is how an imputer finds missing cells.
    texts = lists.get("cats_strings") or (keys if len(keys) > 1 else ())
    return {text.decode() for text in texts} - {""}
