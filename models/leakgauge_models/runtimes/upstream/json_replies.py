"""Finds a model's answers in a JSON reply, and puts its scores in the order of the classes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from leakgauge_models.common import Array, ModelFailed, label_text, some_of
from leakgauge_models.common.spelling import places_among
from leakgauge_models.inputs import Port
from leakgauge_models.runtimes.ports import choose_output
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.base import numeric_task
from leakgauge_models.runtimes.upstream.json_paths import (
    ROWS,
    JsonPath,
    locate,
    path_text,
    read,
    row_paths,
)
from leakgauge_models.runtimes.upstream.reply_forms import usual_place
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

_CLASS_NAMES = re.compile(r"(all_)?(class(es)?|labels?)(_?names?)?|names?", re.IGNORECASE)
_CHANGED = "the upstream's reply has another form than at the start"
_UNREADABLE = LookupError, MalformedTensor, TypeError
_LABELS_READ = 256  # of each reply, to see which labels stand beside a lone score


class ReplyReader:
    """Reads one server's replies. The first shows where the output is, and later ones follow it."""

    def __init__(self, endpoint: str, response: JsonPath | None, options: ServerOptions) -> None:
        self._endpoint = endpoint
        self._response = response
        self._options = options
        self.classes: Sequence[str] = ()
        self.path: JsonPath = ()
        self.is_reordered = False  # whether lists of scores have come in another order
        self._keys: list[str] = []  # where a row's scores are an object
        self._has_scores = options.outputs in ("probabilities", "logits")
        self._may_be_confidence = options.outputs is None and numeric_task(options) is None
        self._row_fields = set[JsonPath]()  # lists that have had an item for each row
        self._labels_seen: dict[JsonPath, set[str]] = {}

    @property
    def class_keys(self) -> list[str]:
        """Where a row's scores are an object, its keys in column order."""
        places = self._places(self._keys) or range(len(self._keys))
        return [self._keys[place] for place in places]

    def output(self, reply: Any) -> Array:
        """Returns the model's answers, with the rows first and any scores in the classes' order."""
        try:
            self.path = self.path or self._find(reply)
            return self._by_key(reply) if self._keys else self._by_place(reply)
        except _UNREADABLE:
            keys = f" Its keys are {some_of(reply, 8)}." if isinstance(reply, dict) else ""
            place = path_text(self._place_in(reply)) or "its top"
            raise self._failure(
                f"has no answer for each row at {place}.{keys} "
                "Say where they are with --model-option response=PATH."
            ) from None

    def others(self, reply: Any, rows: int) -> Iterator[tuple[JsonPath, Array]]:
        """Yields the reply's other fields that have a value for each row."""
        for path in row_paths(reply, rows):
            with suppress(*_UNREADABLE):
                if path[: len(self.path)] != self.path:
                    yield path, _values(read(reply, path))

    def _place_in(self, reply: Any) -> JsonPath:
        if self._response is not None:
            return self._response
        return usual_place(reply, bool(self._options.output) or self._options.outputs == "labels")

    def _find(self, reply: Any) -> JsonPath:
        """Finds the path to the output, and notes its keys if each row's scores are an object."""
        path = locate(reply, self._place_in(reply))
        first = _first(reply, path)
        while isinstance(first, list) and isinstance(first[0], dict):
            path = (*path, ROWS)  # an object for each class
            first = _first(reply, path)
        if isinstance(first, dict) and (self._options.output or not self._are_scores(reply, path)):
            path = self._chosen_field(reply, path, list(first))
            first = _first(reply, path)
        self._keys = list(first) if isinstance(first, dict) else []
        if ROWS not in path:
            raise LookupError
        return path

    def _chosen_field(self, reply: Any, path: JsonPath, keys: list[str]) -> JsonPath:
        """Returns the path of the output to read, among the fields of the object at `path`."""
        paths = {key: locate(reply, (*path, key)) for key in keys}
        fields = (_port(key, read(reply, paths[key])) for key in keys)
        ports = [port for port in fields if port is not None]
        return paths[choose_output(ports, self._options.output, self._options.outputs).name]

    def _are_scores(self, reply: Any, path: JsonPath) -> bool:
        """Whether each row is an object with a score for each class: named so, or summing to 1."""
        first = _first(reply, path)
        are_numbers = all(type(value) in (int, float) for value in first.values())
        if path.count(ROWS) != 1 or len(first) < 2 or not are_numbers:
            return False
        totals = json_bodies.numbers([read(reply, (*path, key)) for key in first]).sum(axis=0)
        return bool(self._places(list(first)) or np.allclose(totals, 1, atol=0.03))

    def _by_key(self, reply: Any) -> Array:
        is_named = self._places(self._keys) is not None
        if not is_named and any(list(row) != self._keys for row in read(reply, self.path)):
            raise self._failure(
                f"has the scores {some_of(self._keys)}, in no fixed order, and the classes are "
                f"{some_of(self.classes)}. Label the records with the server's names."
            )
        return json_bodies.numbers([read(reply, (*self.path, key)) for key in self.class_keys]).T

    def _by_place(self, reply: Any) -> Array:
        values = _values(read(reply, self.path))
        # Some servers write a probability of 1.0 as 1, which alone would pass for a label.
        if values.dtype.kind == "f" and self._options.outputs != "labels":
            self._has_scores = True
        if self._has_scores and values.dtype.kind == "i":
            values = values.astype(float)
        if values.size > len(values):
            ordered = self._in_class_order(reply, values.reshape(len(values), -1))
            return ordered.reshape(values.shape)
        if self._may_be_confidence and values.dtype.kind == "f":
            self._require_no_confidence(reply, values.ravel())
        return values

    def _in_class_order(self, reply: Any, scores: Array) -> Array:
        """Goes by the classes that the reply names beside the scores, for each row or for all."""
        for path in self._names_beside(reply):
            if not self._may_name_classes(reply, path):
                continue
            names = np.array(read(reply, path), object)
            if names.shape not in (scores.shape, scores.shape[1:]):
                if names.shape == scores.shape[:1]:
                    self._row_fields.add(path)
                continue
            rows = [tuple(row) for row in np.broadcast_to(names, scores.shape)]
            places = {row: self._places(row) for row in set(rows)}
            if all(places.values()):
                order = np.array([places[row] for row in rows])
                self.is_reordered |= bool((order != np.arange(order.shape[1])).any())
                return np.take_along_axis(scores, order, axis=1)
            if len(places) > 1:
                raise self._failure(
                    f"lists {some_of(rows[0])} in no fixed order, and the classes are "
                    f"{some_of(self.classes)}. Label the records with the server's names."
                )
        return scores

    def _may_name_classes(self, reply: Any, path: JsonPath) -> bool:
        """Tells a list of classes from the rows' own labels, which may be just as many."""
        if path in self._row_fields:
            return False
        first = _first(reply, path)
        if isinstance(first, list):
            return not any(isinstance(name, dict) for name in first)
        return path.count(ROWS) > 1  # each class has an object, with its name and its score

    def _names_beside(self, reply: Any) -> Iterator[JsonPath]:
        """Yields the paths of fields that may name the classes, the nearest to the output first."""
        for end in reversed(range(len(self.path))):
            if not isinstance(self.path[end], str):
                continue
            parent = self.path[:end]
            for key in sorted(set(_first(reply, parent)) - {self.path[end]}):
                if _CLASS_NAMES.fullmatch(key):
                    yield (*parent, key)

    def _require_no_confidence(self, reply: Any, scores: Array) -> None:
        """Refuses a lone score that is 0.5 or more whichever label stands beside it."""
        self._may_be_confidence = bool(scores.min() >= 0.5 and scores.max() <= 1)
        if not self._may_be_confidence:
            return
        for path, values in self.others(reply, len(scores)):
            seen = self._labels_seen.setdefault(path, set())
            if len(seen) <= 2:
                seen.update(map(label_text, values.ravel()[:_LABELS_READ]))
            is_label = seen == set(self.classes) or re.search("label|class|pred", str(path[-1]))
            if len(seen) == 2 and values.dtype.kind != "f" and is_label:
                raise self._failure(
                    f"seems to give the confidence in {path_text(path)}, and not the second "
                    "class's probability. Have the server give each class's, or use its labels: "
                    f"--outputs labels --model-option response={path_text(path)}. If it is the "
                    "second class's, give --outputs probabilities."
                )

    def _places(self, names: Sequence[Any]) -> list[int] | None:
        """Finds each class among these names: as itself, after a prefix, or as its number."""
        texts = [label_text(name) for name in names]
        if not texts:
            return None
        separators = re.finditer("[_ :.-]", texts[0][:64])
        prefixes = ["", *(texts[0][: separator.end()] for separator in separators)]
        numbers = [str(number) for number in range(len(texts))]
        for wanted in (self.classes, numbers):
            for prefix in prefixes:
                places = places_among([text.removeprefix(prefix) for text in texts], wanted)
                if sorted(places) == list(range(len(texts))):
                    return places
        return None

    def _failure(self, fault: str) -> ModelFailed:
        return ModelFailed(f"The reply of {self._endpoint} {fault}", _CHANGED)


def _first(reply: Any, path: JsonPath) -> Any:
    """Reads a path for the first row alone."""
    return read(reply, tuple(0 if step is ROWS else step for step in path))


def _values(rows: Any) -> Array:
    """Makes an output's array. A lone value keeps its type, which tells a label from a score."""
    if not isinstance(rows, list) or not rows:
        raise LookupError
    objects = np.array(rows, object)
    is_lone = objects.size == len(rows)
    types = set(map(type, objects.ravel())) if is_lone else {float}
    if types == {str}:
        return objects
    dtype = types.pop() if types in ({int}, {bool}) else float
    return json_bodies.numbers(rows).astype(dtype)


def _port(name: str, rows: Any) -> Port | None:
    """Describes a field as an output, if it could be one. An object may hold a row's scores."""
    with suppress(*_UNREADABLE):
        values = _values([list(row.values()) if isinstance(row, dict) else row for row in rows])
        return Port(name, values.dtype, values.shape)
    return None
