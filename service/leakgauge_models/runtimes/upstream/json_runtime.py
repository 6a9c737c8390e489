"""A model behind MLflow, TensorFlow Serving, KServe's first protocol, or any JSON endpoint."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from leakgauge_models.common import Array, ModelFailed, digest, label_text, some_of
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.spelling import places_among
from leakgauge_models.inputs import Columns, Port, cells
from leakgauge_models.inputs.column_types import ColumnType
from leakgauge_models.runtimes.base import ModelOptions, choose_output
from leakgauge_models.runtimes.upstream import json_paths
from leakgauge_models.runtimes.upstream.base import Answer, RemoteRuntime, server_failure
from leakgauge_models.runtimes.upstream.dialects import MLFLOW, PLAIN, answers_as_ready, dialect_of
from leakgauge_models.runtimes.upstream.json_paths import ROWS, JsonPath, path_text
from leakgauge_models.tasks import Regression
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

# A table's row as a list; as an object; as KServe's object of lists; or in MLflow's split frame.
LISTS, OBJECTS, WRAPPED, SPLIT = "lists", "objects", "wrapped", "split"
_JSON = {"content-type": "application/json"}


class JsonRuntime(RemoteRuntime):
    """Opening it sends nothing. The first reply shows where its outputs are."""

    def __init__(self, url: str, options: ModelOptions, credentials: Credentials) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        super().__init__(url, options)
        self.dialect, self.client = dialect_of(url, options), HttpClient(url, credentials)
        self.fingerprint = digest(self.endpoint, self.dialect.request, self.dialect.response)
        self.task = Regression if options.task == Regression.name else None
        self.paths: dict[str, JsonPath] = {}  # of each output, by name
        self.class_keys: Sequence[str] = ()  # where a row's scores are an object, in column order
        self._classes: Sequence[str] = ()
        self._has_scores = options.outputs in ("probabilities", "logits")

    def close(self) -> None:
        self.client.close()

    def take_classes(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._order_keys()

    def is_ready(self, version: str = "") -> bool:
        route = self.dialect.ready_route
        reply = self.client.peek(self.dialect.prefix + route if route else self.client.path)
        return reply is not None and answers_as_ready(reply)

    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        def send(form: str) -> Any:
            path = ("dataframe_split",) if form == SPLIT else self.dialect.request
            return self._post({path: _rows(inputs, columns, form, self.dialect.name == MLFLOW)})

        reply = self._in_its_form(self._forms(inputs, columns), send)
        self.unnamed_columns = len(columns or ()) * (self._form == LISTS)
        try:
            if not self.output:
                self._find_output(reply)
                self._require_no_confidence(reply, self._read_output(reply))
            found = {self.output: Answer(self._read_output(reply))}
        except (LookupError, MalformedTensor):
            raise self._misread(reply) from None
        for path in json_paths.row_paths(reply, len(inputs)) if every else ():
            with suppress(LookupError, MalformedTensor):
                if not self._is_in_output(path):
                    found[path_text(path)] = Answer(_values(json_paths.read(reply, path)))
                    self.paths[path_text(path)] = path
        return found

    def answers_by_column(self, inputs: Array, columns: Columns) -> bool:
        """Whether "inputs" get "outputs", as from TensorFlow Serving, and not "predictions"."""
        rows = _rows(inputs, columns, self._form, False)
        if self._form == OBJECTS:
            rows = {name: [row[name] for row in rows] for name in columns or ()}
        with suppress(ModelFailed, TypeError):
            return "outputs" in self._post({("inputs",): rows})
        return False

    def _post(self, fields: Mapping[JsonPath, Any]) -> Any:
        # MLflow's own client writes NaN, which reaches a model as pandas' missing cell.
        body = json_bodies.dump(json_paths.build(fields), self.dialect.name != MLFLOW)
        try:
            reply = self.client.post(self.client.path, body, _JSON, self._seconds, self.on_exchange)
            return json_bodies.parse(reply.body)
        except MalformedTensor as error:
            said = f"{self.endpoint} gave a malformed reply: {error}."
            raise server_failure(ModelFailed, said) from None
        finally:
            self.is_leakgauge = self.client.is_leakgauge

    def _forms(self, inputs: Array, columns: Columns) -> list[str]:
        if not columns or self._options.rows == LISTS or self._options.shape:
            return [LISTS]
        if self.dialect.name == MLFLOW:
            return [SPLIT] if self._options.rows else [SPLIT, LISTS]
        named = [OBJECTS] if self.dialect.name == PLAIN else [OBJECTS, WRAPPED]
        if self._options.rows:
            return named
        return [*named, LISTS] if cells.text_columns(inputs).any() else [LISTS, *named]

    def _find_output(self, reply: Any) -> None:
        path = json_paths.locate(reply, self.dialect.response)
        held = json_paths.read(reply, path)
        fields = held[0] if ROWS in path else held
        if isinstance(fields, dict):
            named, each = (
                self._options.output,
                {key: json_paths.locate(reply, (*path, key)) for key in fields},
            )
            if named is None and ROWS in path and _are_scores(held, self._classes):
                self.class_keys = [*fields]
                self._order_keys()
            else:
                path = each[choose_output(_ports(reply, each), named, self.outputs).name]
                inner = json_paths.read(reply, path)
                self.class_keys = [*inner[0]] if isinstance(inner[0], dict) else ()
                self._order_keys()
        self.output = path_text(path)
        self.paths[self.output] = path

    def _require_no_confidence(self, reply: Any, scores: Array) -> None:
        """Refuses a lone score that is the predicted class's, and so not the second class's."""
        if (
            scores.size != len(scores)
            or scores.dtype.kind != "f"
            or self._options.outputs
            or self.task
        ):
            return
        beside = {path_text(path): path for path in json_paths.row_paths(reply, len(scores))}
        for port in _ports(reply, beside) if scores.min() >= 0.5 and scores.max() <= 1 else ():
            is_label = port.is_single and re.search(
                "label|class|pred", port.name.rpartition(".")[2].lower()
            )
            if (
                is_label
                and port.dtype.kind != "f"
                and len({*map(str, json_paths.read(reply, beside[port.name]))}) > 1
            ):
                raise server_failure(
                    ModelFailed,
                    f"{self.output} seems to be the confidence in {port.name}, and not the second "
                    "class's probability. Have the server give each class's, or audit its labels: "
                    f"--outputs labels --model-option response={port.name}. If it is the second "
                    "class's, give --outputs probabilities.",
                )

    def _order_keys(self) -> None:
        """Puts scores that are named for the classes in the classes' order."""
        places = places_among([*map(label_text, self.class_keys)], self._classes)
        if len(places) == len(self.class_keys) and min(places, default=-1) >= 0:
            self.class_keys = [self.class_keys[place] for place in places]

    def _read_output(self, reply: Any) -> Array:
        path = self.paths[self.output]
        if self.class_keys:
            return json_bodies.numbers(
                [json_paths.read(reply, (*path, key)) for key in self.class_keys]
            ).T
        values = _values(json_paths.read(reply, path))
        # Some servers write a probability of 1.0 as 1, which alone would pass for a label.
        self._has_scores |= values.dtype.kind == "f" and self.outputs != "labels"
        return values.astype(float) if self._has_scores and values.dtype.kind == "i" else values

    def _is_in_output(self, path: JsonPath) -> bool:
        own = self.paths[self.output]
        return path[: len(own)] == own

    def _misread(self, reply: Any) -> ModelFailed:
        keys = f" Its keys are {some_of(reply, 8)}." if isinstance(reply, dict) and reply else ""
        return server_failure(
            ModelFailed,
            f"The reply of {self.endpoint} has no answer for each row at "
            f"{path_text(self.dialect.response) or 'its top'}.{keys} Say where they are with "
            "--model-option response=PATH.",
        )


def _rows(inputs: Array, columns: Columns, form: str, missing_is_nan: bool) -> Any:
    if not columns:
        return inputs.tolist()
    typed = map(
        _column, inputs.T, columns.values(), [np.nan if missing_is_nan else None] * len(columns)
    )
    rows = [*zip(*typed, strict=True)]
    if form in (LISTS, SPLIT):
        return rows if form == LISTS else {"columns": [*columns], "data": rows}
    held = rows if form == OBJECTS else [[[cell] for cell in row] for row in rows]
    return [dict(zip(columns, row, strict=True)) for row in held]


def _column(column: Array, known: ColumnType | None, missing: float | None) -> list[Any]:
    """A column's cells as their owner would write them: 3 and true, not 3.0 and 1.0."""
    dtype = known.dtype.lower() if known else ""

    def written(cell: Any) -> Any:
        if cell is None or cell != cell:
            return missing
        if isinstance(cell, str):
            return int(cell) if known and known.long_integers and cell.isdecimal() else cell
        if dtype.startswith("bool") and cell in (0, 1):
            return bool(cell)
        return int(cell) if dtype.startswith(("int", "uint")) and cell % 1 == 0 else cell

    return [*map(written, column)]


def _values(rows: Any) -> Array:
    """An output's values. A lone one keeps its type, which tells a label from a score."""
    if not isinstance(rows, list) or not rows:
        raise LookupError
    held = np.array(rows, object)
    kinds = {*map(type, held.ravel())} if held.size == len(rows) else {float}
    if kinds == {str}:
        return held
    return json_bodies.numbers(rows).astype(kinds.pop() if kinds in ({int}, {bool}) else float)


def _ports(reply: Any, paths: Mapping[str, JsonPath]) -> list[Port]:
    """The fields of a reply that could be its output. An object may hold a score for each class."""
    ports = []
    for name, path in paths.items():
        with suppress(LookupError, MalformedTensor, TypeError):
            rows = json_paths.read(reply, path)
            values = _values(
                [[*each.values()] if isinstance(each, dict) else each for each in rows]
            )
            ports.append(Port(name, values.dtype, values.shape))
    return ports


def _are_scores(rows: Sequence[Any], classes: Sequence[str]) -> bool:
    """Whether each row is an object with a score for each class: named so, or summing to 1."""
    keys = [*map(label_text, rows[0])]
    if len(keys) < 2 or not all(type(value) in (int, float) for value in rows[0].values()):
        return False
    if set(keys) == set(classes) or keys == [*map(str, range(len(keys)))]:
        return True
    totals = json_bodies.numbers([json_paths.read(rows, (ROWS, key)) for key in rows[0]]).sum(
        axis=0
    )
    return bool(np.allclose(totals, 1, atol=0.03))
