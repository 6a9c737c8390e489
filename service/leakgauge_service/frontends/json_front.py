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
from leakgauge_service.frontends.http_calls import HttpRoute, json_response, with_prefix
from leakgauge_service.frontends.http_requests import Asked
from leakgauge_service.frontends.json_rows import RowReader
from leakgauge_service.frontends.outputs import answer, choose_outputs
from leakgauge_service.frontends.readiness import Readiness
from leakgauge_service.frontends.signature import upstream_outputs

_KEYS = {
    MLFLOW: ("dataframe_split", "dataframe_records", "instances", "inputs"),
    PREDICT: ("instances", "inputs"),
}


class JsonFront:
    def __init__(
        self, core: Core, model: ModelAdapter, upstream: JsonRuntime, is_ready: Readiness
    ) -> None:
        self._core, self._upstream, self._is_ready = core, upstream, is_ready
        self._dialect, self._reader = upstream.dialect, RowReader(model, core.work)
        self._outputs = upstream_outputs(core, model, upstream)
        if upstream.reader.is_reordered:
            raise LeakgaugeError(
                "The upstream lists its scores in another order than the classes, so its clients "
                "would misread ours. If that order is fixed, give it with --classes. If the scores "
                "are sorted, leave out --http."
            )
        self._has_columns = self._dialect.name == PREDICT and upstream.answers_by_column(
            *model.native(model.example[:1])
        )

    def routes(self) -> list[HttpRoute]:
        dialect = self._dialect
        checks = [dialect.ready_route or "/health", *["/health"] * (dialect.name == MLFLOW)]
        routes = [HttpRoute("GET", unquote(path), self._ready) for path in checks]
        return with_prefix(
            [HttpRoute("POST", unquote(dialect.route), self._predict), *routes], dialect.prefix
        )

    def _ready(self, asked: Asked) -> Response:
        said: dict[str, Any] = {"ready": (is_ready := self._is_ready())}
        if self._dialect.name == PREDICT:
            said["name"] = unquote(self._dialect.route.split("/")[3].removesuffix(":predict"))
        if self._has_columns:
            said["model_version_status"] = [{"state": "AVAILABLE" if is_ready else "UNKNOWN"}]
        return json_response(said, 200 if is_ready else 503)

    def _predict(self, asked: Asked) -> Response:
        core, upstream = self._core, self._upstream
        with core.call("score", asked.headers, settled=False) as call:
            outputs = choose_outputs(core, call, self._outputs, ())
            inputs, by_column = self._read(asked)
            call.named_scores = len(upstream.reader.class_keys)
            fields: dict[JsonPath, Any] = {}
            for each, values in zip(outputs, answer(core, call, outputs, inputs), strict=True):
                path, rows = upstream.paths[each.port.name], values.tolist()
                if each.port.name == upstream.output and (keys := upstream.reader.class_keys):
                    rows = [dict(zip(keys, row, strict=True)) for row in rows]
                if by_column and path[:2] == ("predictions", ROWS):
                    path = ("outputs", *path[2:], ROWS)
                fields[path] = rows
            return json_response(json_paths.build(fields))

    def _read(self, asked: Asked) -> tuple[Array, bool]:
        """The rows, and whether their answers are wanted by column."""
        dialect, reader = self._dialect, self._reader
        if dialect.name == MLFLOW and asked.headers.get("content-type", "").startswith("text/csv"):
            return reader.read_csv(asked.body()), False
        document = json_bodies.parse(asked.body())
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
        given = document[keys[0]]
        if keys[0] != "dataframe_split":
            return reader.read(given), self._has_columns and keys[0] == "inputs"
        if not isinstance(given, dict):
            raise InvalidInputs("dataframe_split must have columns and data")
        return reader.read_frame(given.get("columns"), given.get("data")), False
