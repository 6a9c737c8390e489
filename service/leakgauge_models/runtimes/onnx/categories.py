"""The categories that an ONNX graph's encoders know for each of its text columns."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from leakgauge_models.common.errors import optional_module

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
