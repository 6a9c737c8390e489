"""A model behind MLflow, TensorFlow Serving, KServe's first protocol, or any JSON endpoint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from leakgauge_models.common import Array, ModelFailed, digest
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.inputs.column_types import ColumnType
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.upstream import json_paths
from leakgauge_models.runtimes.upstream.base import Answer, RemoteRuntime, server_failure
from leakgauge_models.runtimes.upstream.dialects import MLFLOW, PLAIN, answers_as_ready, dialect_of
from leakgauge_models.runtimes.upstream.json_paths import JsonPath, path_text
from leakgauge_models.runtimes.upstream.json_replies import ReplyReader
from leakgauge_models.tasks import Regression
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

# A table's row as a list; as an object; as KServe's object of lists; or in MLflow's split frame.
LISTS, OBJECTS, WRAPPED, SPLIT = "lists", "objects", "wrapped", "split"
TEXTS = "texts"  # each row is a string
_JSON = {"content-type": "application/json"}


class JsonRuntime(RemoteRuntime):
    """Opening it sends nothing."""

    def __init__(self, url: str, options: ModelOptions, credentials: Credentials) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        super().__init__(url, options)
        self.dialect, self.client = dialect_of(url, options), HttpClient(url, credentials)
        self.fingerprint = digest(self.endpoint, self.dialect.request, self.dialect.response)
        self.task = Regression if options.task == Regression.name else None
        self.paths: dict[str, JsonPath] = {}  # of each output, by name
        self.reader = ReplyReader(self.endpoint, self.dialect.response, options)

    def close(self) -> None:
        self.client.close()

    def take_classes(self, classes: Sequence[str]) -> None:
        self.reader.classes, self.reader.is_reordered = classes, False

    def is_ready(self, version: str = "") -> bool:
        route = self.dialect.ready_route
        reply = self.client.peek(self.dialect.prefix + route if route else self.client.path)
        if route is None:  # a GET of a route for POST may fail in any way, but for a gateway's own
            return reply is not None and reply.status not in (502, 503, 504)
        return reply is not None and answers_as_ready(reply)

    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        def send(form: str) -> Any:
            path = ("dataframe_split",) if form == SPLIT else self.dialect.request
            return self._post({path: _rows(inputs, columns, form, self.dialect.name == MLFLOW)})

        reply = self._in_its_form(self._forms(inputs, columns), send)
        self.unnamed_columns = len(columns or ()) * (self._form == LISTS)
        values = self.reader.output(reply)
        found, self.output = {self.reader.path: values}, path_text(self.reader.path)
        if every:
            found.update(self.reader.others(reply, len(inputs)))
            self.paths = self.paths or {path_text(path): path for path in found}
        return {path_text(path): Answer(each) for path, each in found.items()}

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
        if cells.is_text_input(columns):
            return [TEXTS]
        if not columns or self._options.rows == LISTS or self._options.shape:
            return [LISTS]
        if self.dialect.name == MLFLOW:
            return [SPLIT] if self._options.rows else [SPLIT, LISTS]
        named = [OBJECTS] if self.dialect.name == PLAIN else [OBJECTS, WRAPPED]
        if self._options.rows:
            return named
        return [*named, LISTS] if cells.text_columns(inputs).any() else [LISTS, *named]


def _rows(inputs: Array, columns: Columns, form: str, missing_is_nan: bool) -> Any:
    if not columns:
        return inputs.tolist()
    if form == TEXTS:
        return inputs[:, 0].tolist()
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
