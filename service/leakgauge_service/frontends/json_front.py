"""The routes of an upstream that speaks MLflow's JSON, TensorFlow Serving's, or its own.

A request is read into rows and written anew, and so is a reply. No other field passes either way.
"""

from typing import Any
from urllib.parse import unquote

from starlette.responses import Response

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.inputs.base import InvalidInputs
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import JsonRuntime, json_paths
from leakgauge_models.runtimes.upstream.dialects import MLFLOW, PLAIN, PREDICT
from leakgauge_models.runtimes.upstream.json_paths import ROWS, JsonPath
from leakgauge_proto import json_bodies
from leakgauge_service.core import Core
from leakgauge_service.frontends.http_calls import (
    HttpRoute,
    json_response,
    readiness_response,
    with_prefix,
)
from leakgauge_service.frontends.http_requests import HttpRequest
from leakgauge_service.frontends.json_rows import RowReader
from leakgauge_service.frontends.outputs import answer, choose_outputs
from leakgauge_service.frontends.readiness import Readiness
from leakgauge_service.frontends.signature import upstream_outputs

# The keys under which each dialect's requests may hold their rows.
_KEYS = {
    MLFLOW: ("dataframe_split", "dataframe_records", "instances", "inputs"),
    PREDICT: ("instances", "inputs"),
}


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
        if upstream.reader.is_reordered:
            raise LeakgaugeError(
                "The upstream lists its scores in another order than the classes, so its clients "
                "would misread ours. If that order is fixed, give it with --classes. If the scores "
                "are sorted, leave out --http."
            )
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
        with core.call("score", request.headers, settled=False) as call:
            outputs = choose_outputs(core, call, self._outputs, ())
            inputs, by_column = self._read(request)
            call.named_scores = len(self._upstream.reader.class_keys)
            fields: dict[JsonPath, Any] = {}
            for output, values in zip(outputs, answer(core, call, outputs, inputs), strict=True):
                name = output.port.name
                fields[self._path_of(name, by_column)] = self._rows_of(name, values)
            return json_response(json_paths.build(fields))

    def _path_of(self, output: str, by_column: bool) -> JsonPath:
        """Returns where an output goes in the reply."""
        path = self._upstream.paths[output]
        by_row = ("predictions", ROWS)
        if by_column and path[: len(by_row)] == by_row:
            return ("outputs", *path[len(by_row) :], ROWS)
        return path

    def _rows_of(self, output: str, values: Array) -> Any:
        """Lists an output's rows, with scores under their classes if the upstream has them so."""
        classes = self._upstream.reader.class_keys
        if classes and output == self._upstream.output:
            return [dict(zip(classes, row, strict=True)) for row in values.tolist()]
        return values.tolist()

    def _read(self, request: HttpRequest) -> tuple[Array, bool]:
        """Reads a request's rows, and says whether their answers are wanted by column."""
        dialect = self._dialect
        reader = self._reader
        if dialect.name == MLFLOW and request.headers.get("content-type", "").startswith(
            "text/csv"
        ):
            return reader.read_csv(request.body()), False
        document = json_bodies.parse(request.body())
        if dialect.name == PLAIN:
            try:
                return reader.read(json_paths.read(document, dialect.request)), False
            except LookupError:
                raise InvalidInputs(
                    f"send the rows as {json_paths.path_text(dialect.request)}"
                ) from None
        keys = [
            key for key in _KEYS[dialect.name] if isinstance(document, dict) and key in document
        ]
        if len(keys) != 1:
            raise InvalidInputs(f"send one of {', '.join(_KEYS[dialect.name])}")
        # Either could make the upstream answer otherwise than the policy has been told.
        if document.get("params"):
            raise InvalidInputs("params is not supported")
        if document.get("signature_name") not in (None, "", "serving_default"):
            raise InvalidInputs("signature_name is not supported")
        (key,) = keys
        rows = document[key]
        if key != "dataframe_split":
            return reader.read(rows), self._has_columns and key == "inputs"
        if not isinstance(rows, dict):
            raise InvalidInputs("dataframe_split must have columns and data")
        return reader.read_frame(rows.get("columns"), rows.get("data")), False
