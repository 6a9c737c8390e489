"""A model behind MLflow, TensorFlow Serving, KServe's first protocol, or any JSON endpoint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from leakgauge_models.common import Array, ModelFailed, digest
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.inputs import Columns, cells, kind_of_columns
from leakgauge_models.inputs.column_types import ColumnType
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream import json_paths, lone_records
from leakgauge_models.runtimes.upstream.base import RemoteRuntime, numeric_task, server_failure
from leakgauge_models.runtimes.upstream.dialects import MLFLOW, PLAIN, answers_as_ready, dialect_of
from leakgauge_models.runtimes.upstream.json_paths import JsonPath, path_text
from leakgauge_models.runtimes.upstream.json_replies import ReplyReader
from leakgauge_models.runtimes.upstream.relays import Answer, Relay, current_relay
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

# The forms in which a request may hold its rows.
LISTS = "lists"  # each row is a list
OBJECTS = "objects"  # each row is an object, with a key for each column
WRAPPED = "wrapped"  # the same with each cell in a list, as KServe takes it
SPLIT = "split"  # MLflow's frame of "columns" and "data"
TEXTS = "texts"  # each row is a string
_JSON = {"content-type": "application/json"}


class JsonRuntime(RemoteRuntime):
    """Opening it sends nothing."""

    def __init__(self, url: str, options: ServerOptions, credentials: Credentials) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        super().__init__(url, options)
        self.dialect = dialect_of(url, options)
        self.client = HttpClient(url, credentials)
        self.fingerprint = digest(self.endpoint, self.dialect.request, self.dialect.response)
        self.task = numeric_task(options)
        self.paths: dict[str, JsonPath] = {}  # of each output, by name
        self.reader = ReplyReader(self.endpoint, self.dialect.response, options)

    def close(self) -> None:
        self.client.close()

    def take_classes(self, classes: Sequence[str]) -> None:
        self.reader.classes = classes
        self.reader.is_reordered = False

    def is_ready(self, version: str = "") -> bool:
        reply = self.client.peek(self._ready_path)
        if self.dialect.ready_route is None:
            # A GET of a route for POST may fail in any way, but for a gateway's own.
            return reply is not None and reply.status not in (502, 503, 504)
        return reply is not None and answers_as_ready(reply)

    def passes_row_fields(self) -> bool:
        return self.client.is_told_of_row_fields(self._ready_path)

    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        relay = current_relay.get() or Relay()

        def send(form: str) -> Any:
            path = ("dataframe_split",) if form == SPLIT else self.dialect.request
            missing = np.nan if self.dialect.name == MLFLOW else None
            batch = relay.next_rows(len(inputs))
            rows = _rows(inputs, columns, form, missing)
            _add_ids(rows, form, {key: ids[batch] for key, ids in relay.id_cells.items()})
            beside = relay.ids | {place: ids[batch] for place, ids in relay.id_lists.items()}
            return self._post(beside | {path: rows[0] if relay.is_lone_record else rows})

        if relay.form:
            reply = send(relay.form)
        else:
            reply = self._in_its_form(self._forms(inputs, columns), send)
        if relay.is_lone_record:
            reply = lone_records.as_batch(reply, [self.reader.path, *self.paths.values()], relay)
        self.unnamed_columns = len(columns or ()) if self._form == LISTS else 0
        values = self.reader.output(reply)  # which finds the reader's path, the first time
        found = {self.reader.path: values}
        self.output = path_text(self.reader.path)
        if every:
            found.update(self.reader.others(reply, len(inputs)))
            self.paths = self.paths or {path_text(path): path for path in found}
        return {path_text(path): Answer(array, reply=reply) for path, array in found.items()}

    def answers_by_column(self, inputs: Array, columns: Columns) -> bool:
        """Whether "inputs" get "outputs", as from TensorFlow Serving, and not "predictions"."""
        rows = _rows(inputs, columns, self._form, missing=None)
        if self._form == OBJECTS:
            rows = {name: [row[name] for row in rows] for name in columns or ()}
        with suppress(ModelFailed, TypeError):
            return "outputs" in self._post({("inputs",): rows})
        return False

    @property
    def _ready_path(self) -> str:
        route = self.dialect.ready_route
        return self.dialect.prefix + route if route else self.client.path

    def _post(self, fields: Mapping[JsonPath, Any]) -> Any:
        # MLflow's own client writes NaN, which reaches a model as pandas' missing cell.
        body = json_bodies.dump(json_paths.build(fields), self.dialect.name != MLFLOW)
        try:
            reply = self.client.post(self.client.path, body, _JSON, self._seconds, self.on_exchange)
            return json_bodies.parse(reply.body)
        except MalformedTensor as error:
            message = f"{self.endpoint} gave a malformed reply: {error}."
            raise server_failure(ModelFailed, message) from None
        finally:
            self.is_leakgauge = self.client.is_leakgauge

    def _forms(self, inputs: Array, columns: Columns) -> list[str]:
        """Lists the forms that the server may take, the likeliest first."""
        if kind_of_columns(columns).is_one_value:
            return [TEXTS]
        if not columns or self._options.rows == LISTS or self._options.shape:
            return [LISTS]
        if self.dialect.name == MLFLOW:
            return [SPLIT] if self._options.rows else [SPLIT, LISTS]
        named = [OBJECTS] if self.dialect.name == PLAIN else [OBJECTS, WRAPPED]
        if self._options.rows:
            return named
        return [*named, LISTS] if cells.text_columns(inputs).any() else [LISTS, *named]


def _rows(inputs: Array, columns: Columns, form: str, missing: float | None) -> Any:
    """Writes the inputs in one of the forms. `missing` takes the place of each missing cell."""
    if not columns:
        return inputs.tolist()
    if form == TEXTS:
        return inputs[:, 0].tolist()
    typed = [
        _column(column, column_type, missing)
        for column, column_type in zip(inputs.T, columns.values(), strict=False)
    ]
    rows = list(zip(*typed, strict=True))
    if form == LISTS:
        return rows
    if form == SPLIT:
        return {"columns": list(columns), "data": rows}
    if form == WRAPPED:
        rows = [tuple([cell] for cell in row) for row in rows]
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _add_ids(rows: Any, form: str, ids: Mapping[str, list[Any]]) -> None:
    """Adds each row's ids to it, in a form that names its cells."""
    for key, column in ids.items():
        if form == SPLIT:
            rows["columns"].append(key)
            rows["data"] = [(*row, cell) for row, cell in zip(rows["data"], column, strict=True)]
        elif form == OBJECTS:
            for row, cell in zip(rows, column, strict=True):
                if cell is not None:
                    row[key] = cell


def _column(column: Array, known: ColumnType | None, missing: float | None) -> list[Any]:
    """Writes a column's cells as their owner would write them: 3 and true, not 3.0 and 1.0."""
    dtype = known.dtype.lower() if known else ""

    def written(cell: Any) -> Any:
        if cell is None or cell != cell:
            return missing
        if isinstance(cell, str):
            return int(cell) if known and known.long_integers and cell.isdecimal() else cell
        if dtype.startswith("bool") and cell in (0, 1):
            return bool(cell)
        return int(cell) if dtype.startswith(("int", "uint")) and cell % 1 == 0 else cell

    return [written(cell) for cell in column]
