"""The routes of an upstream that speaks MLflow's JSON, TensorFlow Serving's, a cloud's or its own.

A request is read into rows and written anew, and so is a reply. Only ids go on beside the rows,
and only the fields of `upstream.pass_fields` come back beside the answers.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from starlette.responses import Response

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, joined
from leakgauge_models.inputs.base import InvalidInputs
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import JsonRuntime, json_paths, lone_records
from leakgauge_models.runtimes.upstream.dialects import (
    AZURE,
    MLFLOW,
    PLAIN,
    PREDICT,
    SAGEMAKER,
    VERTEX,
)
from leakgauge_models.runtimes.upstream.json_paths import ROWS, JsonPath
from leakgauge_models.runtimes.upstream.relays import Relay, relaying
from leakgauge_models.runtimes.upstream.request_forms import BARE, CSV, LISTS, OBJECTS, csv_body
from leakgauge_proto import json_bodies
from leakgauge_service.core import Core
from leakgauge_service.fields.documents import WHOLE, overlaid, size_of
from leakgauge_service.fields.samples import Batch
from leakgauge_service.frontends.http_calls import (
    HttpRoute,
    readiness_response,
    with_prefix,
)
from leakgauge_service.frontends.http_requests import HttpRequest
from leakgauge_service.frontends.json_ids import IdReader
from leakgauge_service.frontends.json_rows import RowReader
from leakgauge_service.frontends.outputs import answer, choose_outputs
from leakgauge_service.frontends.passed_fields import expect_fields, gets_fields, require_size
from leakgauge_service.frontends.readiness import Readiness
from leakgauge_service.frontends.signature import Output, upstream_outputs
from leakgauge_service.ledger import Call

# The keys under which each dialect's requests may hold their rows.
_MLFLOW_KEYS = "dataframe_split", "dataframe_records", "instances", "inputs"
_KEYS = {
    MLFLOW: _MLFLOW_KEYS,
    PREDICT: ("instances", "inputs"),
    SAGEMAKER: _MLFLOW_KEYS,
    AZURE: ("input_data",),
    VERTEX: ("instances",),
}


class _Sent(NamedTuple):
    """A request, read."""

    inputs: Array
    document: Any = None
    path: JsonPath = WHOLE  # of its rows
    rows: Any = None  # as they were sent, but that a lone record is put in a list
    is_lone_record: bool = False
    is_frame: bool = False  # whether its rows are "columns" and "data"
    wants_columns: bool = False  # whether its answers are wanted by column


@contextmanager
def _blaming_lone_record(sent: _Sent) -> Iterator[None]:
    """Refuses a record with no list around it, if the upstream's reply to it cannot be read."""
    try:
        yield
    except ModelFailed as error:
        # Its subclasses have a cause of their own, such as an upstream that is away.
        if sent.is_lone_record and type(error) is ModelFailed:
            raise InvalidInputs("send a list of rows, even for one record") from None
        raise


class JsonFront:
    """Stands in for a JSON upstream, at the same paths and with replies of the same form."""

    def __init__(
        self, core: Core, model: ModelAdapter, upstream: JsonRuntime, is_ready: Readiness
    ) -> None:
        self._core = core
        self._upstream = upstream
        self._is_ready = is_ready
        self._dialect = upstream.dialect
        self._reader = RowReader(model, core.work)
        self._outputs = upstream_outputs(core, model, upstream)
        assert core.fields is not None, "the service of a JSON upstream has inspected its replies"
        self._fields = core.fields
        # Where the whole reply passes, the names of the classes stay beside their scores.
        if upstream.reader.is_reordered and WHOLE not in self._fields.paths:
            raise LeakgaugeError(
                "The upstream lists its scores in another order than the classes, so its clients "
                "would misread ours. If that order is fixed, give it with --classes. If the scores "
                'are sorted, leave out --http, or set upstream.pass_fields = "all".'
            )
        columns = model.column_types or {}
        self._is_table = bool(columns)
        self._id_reader = IdReader(self._fields.paths, columns, core.config.table.id)
        self._forms = self._forms_taken(model)
        # TensorFlow Serving can answer by column. KServe, at the same kind of path, cannot.
        self._has_columns = self._dialect.name == PREDICT and upstream.answers_by_column(
            *model.native(model.example[:1])
        )

    def routes(self) -> list[HttpRoute]:
        dialect = self._dialect
        routes = [
            HttpRoute("POST", unquote(dialect.route), self._predict),
            HttpRoute("GET", unquote(dialect.ready_route or "/health"), self._ready),
        ]
        if dialect.name == MLFLOW:
            routes.append(HttpRoute("GET", "/health", self._ready))
        return with_prefix(routes, dialect.prefix)

    def _ready(self, request: HttpRequest) -> Response:
        is_ready = self._is_ready()
        fields: dict[str, Any] = {}
        if self._dialect.name == PREDICT:  # whose route is /v1/models/NAME:predict
            fields["name"] = unquote(self._dialect.route.split("/")[3].removesuffix(":predict"))
        if self._has_columns:
            fields["model_version_status"] = [{"state": "AVAILABLE" if is_ready else "UNKNOWN"}]
        return readiness_response(is_ready, **fields)

    def _predict(self, request: HttpRequest) -> Response:
        core = self._core
        fields = self._fields
        with core.call("score", request.headers, settled=False) as call:
            outputs = choose_outputs(core, call, self._outputs, ())
            sent = self._read(request)
            relay = Relay(form=self._form_for(sent), is_lone_record=sent.is_lone_record)
            call.named_scores = len(self._upstream.reader.class_keys)
            if self._wants_csv(request):
                return self._as_csv(call, outputs, sent, relay)
            has_fields = gets_fields(fields, call)
            with _blaming_lone_record(sent):
                if has_fields:
                    reply = self._with_fields(call, outputs, sent, relay)
                else:
                    reply = self._disclosed(call, outputs, sent, relay)
            fields.name_new_fields(relay)
            reply = lone_records.as_answered(reply, relay)
            if sent.wants_columns:
                reply = self._by_column(reply)
            # A field may hold NaN, which Python's servers write and their clients read.
            body = json_bodies.dump(reply, nan_as_null=not has_fields)
        if has_fields:
            require_size(core, size_of(reply))
        if self._upstream.quotes_replies:
            body = json_bodies.dump(body.decode())
        return Response(body, media_type="application/json")

    def _wants_csv(self, request: HttpRequest) -> bool:
        """Whether SageMaker's container would answer in CSV, as XGBoost's does unless asked."""
        if self._dialect.name != SAGEMAKER or self._upstream.form not in (BARE, CSV):
            return False
        accept = request.headers.get("accept", "*/*")
        return accept.startswith("text/csv") or (accept == "*/*" and self._upstream.form == CSV)

    def _as_csv(self, call: Call, outputs: list[Output], sent: _Sent, relay: Relay) -> Response:
        """Writes a line for each row, with its scores if the caller may see them, or its label."""
        scores = [output for output in outputs if output.port.name == self._upstream.output]
        with relaying(relay):
            (values,) = answer(self._core, call, scores or outputs[:1], sent.inputs)
        return Response(csv_body(values.reshape(len(values), -1).tolist()), media_type="text/csv")

    def _disclosed(self, call: Call, outputs: list[Output], sent: _Sent, relay: Relay) -> Any:
        """Writes a reply of the scores and labels alone, as the policy shows them."""
        with relaying(relay):
            answers = answer(self._core, call, outputs, sent.inputs)
        names = [output.port.name for output in outputs]
        return json_paths.build(
            {
                self._upstream.paths[name]: self._rows_of(name, values)
                for name, values in zip(names, answers, strict=True)
            }
        )

    def _with_fields(self, call: Call, outputs: list[Output], sent: _Sent, relay: Relay) -> Any:
        """Writes a reply that has the passed fields too."""
        fields = self._fields
        count = len(sent.inputs)
        ids = self._id_reader.read(sent.document, sent.path, self._named_cells(sent), count, relay)
        expect_fields(self._core, fields, call, sent.inputs)
        if not fields.policy.is_full:
            disclosed = self._disclosed(call, outputs, sent, relay)
            passed = fields.document(relay, fields.cleared(sent.inputs, relay, ids))
            return overlaid(disclosed, ids.put_back(passed))
        # Nothing is hidden, so the scores and labels are the upstream's own, digit for digit.
        with relaying(relay):
            answer(self._core, call, [self._outputs.by_name[self._upstream.output]], sent.inputs)
        names = [output.port.name for output in outputs]
        return ids.put_back(fields.document(relay, fields.paths, names))

    def _rows_of(self, output: str, values: Array) -> Any:
        """Lists an output's rows, with scores under their classes if the upstream has them so."""
        classes = self._upstream.reader.class_keys
        if classes and output == self._upstream.output:
            return [dict(zip(classes, row, strict=True)) for row in values.tolist()]
        return values.tolist()

    def _by_column(self, reply: Any) -> Any:
        """Turns "predictions", which has an item for each row, into "outputs"."""
        path = self._upstream.reader.path
        if path[:2] != ("predictions", ROWS):
            return reply
        outputs = rows = reply.pop("predictions")
        if len(path) > 2 and isinstance(path[2], str):
            keys = dict.fromkeys(key for row in rows for key in row)
            outputs = {key: [row.get(key) for row in rows] for key in keys}
        return {"outputs": outputs, **reply}

    def _forms_taken(self, model: ModelAdapter) -> set[str]:
        """Finds in which of the two usual forms the upstream reads a table's rows as it should."""
        fields = self._fields
        is_table = self._is_table and not model.spec.kind.is_one_value
        # Elsewhere a reply is the same whichever form the rows came in.
        may_matter = self._dialect.name == PLAIN or (self._dialect.name == PREDICT and fields.paths)
        if not (is_table and may_matter):
            return set()

        def scores_in(batches: list[Batch]) -> Array:
            return joined([batch.reply.answers[self._upstream.output].values for batch in batches])

        usual = scores_in(fields.examples)
        taken = set()
        for form in (LISTS, OBJECTS):
            with suppress(ModelFailed):
                if np.array_equal(scores_in(fields.sampler.replies_to(model.example, form)), usual):
                    taken.add(form)
        return taken

    def _form_for(self, sent: _Sent) -> str:
        """Returns the caller's own form of rows if the upstream takes it, or else ""."""
        if not isinstance(sent.rows, list):
            return ""
        form = OBJECTS if isinstance(sent.rows[0], dict) else LISTS
        return form if form in self._forms else ""

    def _named_cells(self, sent: _Sent) -> list[dict[Any, Any]]:
        """Returns a table's rows as objects, where the request names their cells."""
        if not self._is_table:
            return []
        if sent.is_frame:
            names = sent.rows.get("columns") or ()
            return [dict(zip(names, row, strict=False)) for row in sent.rows["data"]]
        if isinstance(sent.rows, list) and all(isinstance(row, dict) for row in sent.rows):
            return sent.rows
        return []

    def _read(self, request: HttpRequest) -> _Sent:
        dialect = self._dialect
        reader = self._reader
        # MLflow's CSV has a header. SageMaker's own containers take rows with none.
        takes_bare_rows = self._upstream.form in (BARE, CSV)
        is_csv = request.headers.get("content-type", "").startswith("text/csv")
        if is_csv and dialect.name in (MLFLOW, SAGEMAKER):
            return _Sent(reader.read_csv(request.body(), has_header=not takes_bare_rows))
        document = json_bodies.parse(request.body())
        if dialect.name == PLAIN:
            return self._read_plain(document)
        if takes_bare_rows and isinstance(document, list):
            return _Sent(reader.read(document), document, WHOLE, document)
        keys = [
            key for key in _KEYS[dialect.name] if isinstance(document, dict) and key in document
        ]
        if len(keys) != 1:
            raise InvalidInputs(f"send one of {', '.join(_KEYS[dialect.name])}")
        # Each of these could make the upstream answer otherwise than the policy has been told.
        if document.pop("params", None):
            raise InvalidInputs("params is not supported")
        if dialect.name == VERTEX and document.pop("parameters", None):
            raise InvalidInputs("parameters is not supported")
        if document.pop("signature_name", None) not in (None, "", "serving_default"):
            raise InvalidInputs("signature_name is not supported")
        (key,) = keys
        rows = document[key]
        is_azure_frame = key == "input_data" and isinstance(rows, dict) and "data" in rows
        if key != "dataframe_split" and not is_azure_frame:
            wants_columns = self._has_columns and key == "inputs"
            return _Sent(reader.read(rows), document, (key,), rows, wants_columns=wants_columns)
        if not isinstance(rows, dict):
            raise InvalidInputs("dataframe_split must have columns and data")
        inputs = reader.read_frame(rows.get("columns"), rows.get("data"))
        return _Sent(inputs, document, (key,), rows, is_frame=True)

    def _read_plain(self, document: Any) -> _Sent:
        path = self._dialect.request
        try:
            rows = json_paths.read(document, path)
        except LookupError:
            raise InvalidInputs(f"send the rows as {json_paths.path_text(path)}") from None
        is_lone_record = self._reader.is_lone_record(rows)
        if is_lone_record:
            rows = [rows]
        return _Sent(self._reader.read(rows), document, path, rows, is_lone_record=is_lone_record)
