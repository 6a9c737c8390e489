"""The live page's routes. Its files hold no data, and all else needs the operator's secret.

The secret comes only in the header Authorization, and never in a cookie. So a browser adds it to
no request by itself, and another site's page cannot act for the operator.
"""

import json
import logging
import sqlite3
from collections.abc import Iterable
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment
from wsgiref.util import FileWrapper

from leakgauge_proto import calls
from leakgauge_service.core import Core
from leakgauge_service.frontends.live_page.figures import Figures, View
from leakgauge_service.log.history import PERIODS
from leakgauge_service.refusals import Outcome, Refusal

logger = logging.getLogger(__name__)
_STATIC = Path(__file__).parent / "static"
_CHART_LIBRARY = "/static/plotly.min.js"
_FILES = "/static/page.css", "/static/page.js", "/static/show.js", "/static/charts.js"
_READABLE = "/", "/figures", "/summary", _CHART_LIBRARY, *_FILES
_METHODS = dict.fromkeys(_READABLE, "GET") | {"/lift": "POST"}
PATHS = frozenset(_METHODS)
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Plotly adds an empty <style>, and fills it through the DOM. This is the hash of the empty text.
# Its styles for maps are refused, which does no harm.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_BLOCK_BYTES = 2**16


class _Reply(NamedTuple):
    status: HTTPStatus
    media_type: str
    length: int
    body: Iterable[bytes]


class LivePage:
    """A WSGI application for the paths in PATHS."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._figures = Figures(core)

    def close(self) -> None:
        self._figures.close()

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        reply = self._answer(request)
        headers = _HEADERS | {
            "Content-Type": f"{reply.media_type}; charset=utf-8",
            "Content-Length": str(reply.length),
        }
        if reply.status is HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        if reply.status is HTTPStatus.METHOD_NOT_ALLOWED:
            headers["Allow"] = _METHODS[request["PATH_INFO"]]
        start(f"{reply.status.value} {reply.status.phrase}", list(headers.items()))
        return reply.body

    def _answer(self, request: WSGIEnvironment) -> _Reply:
        path = request["PATH_INFO"]
        authorization = request.get("HTTP_AUTHORIZATION", "")
        has_secret = self._core.access.may_scrape(authorization)
        if request["REQUEST_METHOD"] != _METHODS[path]:
            return _error(HTTPStatus.METHOD_NOT_ALLOWED, f"use {_METHODS[path]}")
        if path == "/":
            # The same page either way. It signs in, and only then fetches its figures.
            status = HTTPStatus.OK if has_secret else HTTPStatus.UNAUTHORIZED
            return _file(_STATIC / "index.html", status)
        if path == _CHART_LIBRARY:
            return _chart_library()
        if path in _FILES:
            return _file(_STATIC / path.removeprefix("/static/"))

        if not has_secret:
            return _error(HTTPStatus.UNAUTHORIZED, "the operator's secret is needed")
        # The name is for a service with no keys. It is the one that the command `lift` gives.
        headers = {calls.KEY_HEADER: authorization, calls.CLIENT_HEADER: "operator"}
        query = parse_qs(request.get("QUERY_STRING", ""), keep_blank_values=True)
        if path == "/lift":
            return self._lift(headers, _value(query, "client"))
        try:
            if path == "/summary":
                return _json(self._figures.summary())
            return self._show(headers, query)
        except sqlite3.Error as error:
            logger.error("Cannot read %s for the live page: %s", self._core.log.path, error)
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, "the query log cannot be read")

    def _show(self, headers: dict[str, str], query: dict[str, list[str]]) -> _Reply:
        periods = {str(period): period for period in PERIODS}
        charted = [name for name in query["chart"] if name] if "chart" in query else None
        view = View(periods.get(_value(query, "period")), charted, _value(query, "prefix"))
        return _json(self._figures.of(view) | {"may_lift": self._may_lift(headers)})

    def _may_lift(self, headers: dict[str, str]) -> bool:
        try:
            return self._core.access.identify(headers).may_call("lift")
        except Refusal:
            return False

    def _lift(self, headers: dict[str, str], client: str) -> _Reply:
        """Lifts a block as the call Lift does. So the core checks the scope, and logs it."""
        try:
            with self._core.call("lift", headers) as call:
                lifted = self._core.lift(call, client)
        except Refusal as refusal:
            if refusal.outcome in (Outcome.UNAUTHENTICATED, Outcome.FORBIDDEN):
                return _error(HTTPStatus.FORBIDDEN, "this secret may watch, but not lift a block")
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(refusal))
        return _json({"lifted": lifted})


def _value(query: dict[str, list[str]], name: str) -> str:
    return query.get(name, [""])[0]


def _chart_library() -> _Reply:
    """Serves the script that comes in the package plotly, without importing that package."""
    package = find_spec("plotly")
    if package is None or package.origin is None:
        return _error(HTTPStatus.NOT_FOUND, "the package plotly is not installed")
    return _file(Path(package.origin).parent / "package_data" / "plotly.min.js")


def _file(path: Path, status: HTTPStatus = HTTPStatus.OK) -> _Reply:
    body = FileWrapper(path.open("rb"), _BLOCK_BYTES)  # which the server closes
    return _Reply(status, _TYPES[path.suffix], path.stat().st_size, body)


def _json(content: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> _Reply:
    body = json.dumps(content).encode()
    return _Reply(status, "application/json", len(body), [body])


def _error(status: HTTPStatus, message: str) -> _Reply:
    return _json({"error": message}, status)
