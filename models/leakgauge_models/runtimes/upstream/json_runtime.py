"""A model behind MLflow, TensorFlow Serving, KServe, a cloud, or any JSON endpoint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array, ModelFailed, digest
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.errors import TooManyRows, UpstreamError
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream import json_paths, lone_records
from leakgauge_models.runtimes.upstream.base import RemoteRuntime, numeric_task, server_failure
from leakgauge_models.runtimes.upstream.dialects import (
    MLFLOW,
    SAGEMAKER,
    VERTEX,
    answers_as_ready,
    dialect_of,
)
from leakgauge_models.runtimes.upstream.json_paths import JsonPath, path_text
from leakgauge_models.runtimes.upstream.json_replies import ReplyReader
from leakgauge_models.runtimes.upstream.relays import Answer, Relay, current_relay
from leakgauge_models.runtimes.upstream.reply_forms import csv_answers
from leakgauge_models.runtimes.upstream.request_forms import (
    BARE,
    BY_POSITION,
    CSV,
    OBJECTS,
    SPLIT,
    add_ids,
    csv_body,
    likely_forms,
    rows_in,
)
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

if TYPE_CHECKING:
    from leakgauge_models.runtimes.upstream.http_client import Reply


class JsonRuntime(RemoteRuntime):
    """Opening it sends nothing to the endpoint."""

    def __init__(self, url: str, options: ServerOptions, credentials: Credentials) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        super().__init__(url, options)
        self.dialect = dialect_of(url, options, self.cloud)
        self.client = HttpClient(url, credentials, self.cloud)
        self.fingerprint = digest(self.endpoint, self.dialect.request, self.dialect.response)
        self.task = numeric_task(options)
        self.paths: dict[str, JsonPath] = {}  # of each output, by name
        self.reader = ReplyReader(self.endpoint, self.dialect.response, options)
        self.quotes_replies = False  # whether its JSON comes inside a JSON string
        # MLflow's own client writes NaN, which reaches a model as pandas' missing cell.
        self._takes_nan = self.dialect.name in (MLFLOW, SAGEMAKER)

    @property
    def form(self) -> str | None:
        """The form in which the server takes its rows, once it has taken any."""
        form: str | None = self._form
        return form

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
            rows = rows_in(form, inputs, columns, np.nan if self._takes_nan else None)
            if form == CSV:
                return self._post(csv_body(rows), len(inputs), "text/csv")
            if form == BARE:
                return self._post_json({(): rows}, len(inputs))
            path = ("dataframe_split",) if form == SPLIT else self.dialect.request
            batch = relay.next_rows(len(inputs))
            add_ids(rows, form, {key: ids[batch] for key, ids in relay.id_cells.items()})
            beside = relay.ids | {place: ids[batch] for place, ids in relay.id_lists.items()}
            fields = beside | {path: rows[0] if relay.is_lone_record else rows}
            return self._post_json(fields, len(inputs))

        if relay.form:
            reply = send(relay.form)
        else:
            forms = likely_forms(self.dialect.name, inputs, columns, self._options)
            reply = self._in_its_form(forms, send)
        if relay.is_lone_record:
            reply = lone_records.as_batch(reply, [self.reader.path, *self.paths.values()], relay)
        self.unnamed_columns = len(columns or ()) if self._form in BY_POSITION else 0
        values = self.reader.output(reply)  # which finds the reader's path, the first time
        found = {self.reader.path: values}
        self.output = path_text(self.reader.path)
        if every:
            found.update(self.reader.others(reply, len(inputs)))
            self.paths = self.paths or {path_text(path): path for path in found}
        return {path_text(path): Answer(array, reply=reply) for path, array in found.items()}

    def answers_by_column(self, inputs: Array, columns: Columns) -> bool:
        """Whether "inputs" get "outputs", as from TensorFlow Serving, and not "predictions"."""
        rows = rows_in(self._form, inputs, columns, missing=None)
        if self._form == OBJECTS:
            rows = {name: [row[name] for row in rows] for name in columns or ()}
        with suppress(ModelFailed, TypeError):
            return "outputs" in self._post_json({("inputs",): rows}, len(inputs))
        return False

    @property
    def _ready_path(self) -> str:
        if self.dialect.is_of_cloud:
            return f"{self.dialect.prefix}/"  # on Azure ML, a GET of /score would run the model
        route = self.dialect.ready_route
        return self.dialect.prefix + route if route else self.client.path

    def _post_json(self, fields: Mapping[JsonPath, Any], rows: int) -> Any:
        body = json_bodies.dump(json_paths.build(fields), nan_as_null=not self._takes_nan)
        return self._post(body, rows, "application/json")

    def _post(self, body: bytes, rows: int, content_type: str) -> Any:
        """Sends a body of so many rows, and returns the reply as parsed JSON."""
        # A single row is sent whatever its size, since some endpoints take more than the least.
        if self.cloud is not None and len(body) > self.cloud.max_body_bytes and rows > 1:
            message = f"{rows:,} rows are more than {self.cloud.title} takes in one request."
            raise server_failure(TooManyRows, message, is_refusal=True)
        headers = {"content-type": content_type}
        if self.dialect.name == SAGEMAKER:
            headers["accept"] = "application/json"
        try:
            reply = self.client.post(
                self.client.path, body, headers, self._seconds, self.on_exchange
            )
            if self.cloud is None:
                return json_bodies.parse(reply.body)
            return self._document_from_cloud(reply, rows)
        except MalformedTensor as error:
            message = f"{self.endpoint} gave a malformed reply: {error}."
            raise server_failure(ModelFailed, message) from None
        finally:
            self.is_leakgauge = self.client.is_leakgauge

    def _document_from_cloud(self, reply: "Reply", rows: int) -> Any:
        if reply.headers.get("content-type", "").startswith("text/csv"):
            return csv_answers(reply.body, rows)
        document = json_bodies.parse(reply.body)
        if isinstance(document, str):
            # Azure ML writes what a scoring script returns as JSON, also if it is JSON already.
            try:
                document = json_bodies.parse(document.encode())
            except MalformedTensor:
                message = f"{self.endpoint} gave a text in place of answers. Its log may say why."
                raise server_failure(UpstreamError, message) from None
            self.quotes_replies = True
        if self.cloud is not None and self.cloud.name == VERTEX and isinstance(document, dict):
            self.client.note_deployment(document.get("deployedModelId"))
        return document

    def _refusal_of_all(self, forms: Sequence[Any], refusals: list[ModelFailed]) -> ModelFailed:
        """On a cloud any container may be behind the URL, so any of the refusals may tell why."""
        first = refusals[0]
        if self.dialect.is_of_cloud and len(forms) > 1:
            reasons = [
                f"As {form}, it{str(refusal).removeprefix(self.endpoint)}"
                for form, refusal in zip(forms, refusals, strict=True)
            ]
            advice = "For a form of its own, give --model-option request=KEY."
            lines = [f"{self.endpoint} took the rows in none of the usual forms.", *reasons, advice]
            first.args = ("\n".join(lines),)
        return first
