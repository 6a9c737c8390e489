"""What the HTTP fronts do with a request: read its body, and turn a refusal into a status."""

import asyncio
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Executor
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from leakgauge_proto import calls, json_bodies
from leakgauge_service.refusals import Outcome, Refusal

BODY_SECONDS, _MAX_READ_AHEAD = 30, 16
STATUS = {
    **dict.fromkeys((Outcome.INVALID, Outcome.UNREADABLE, Outcome.OTHER_MODEL), 400),
    Outcome.UNAUTHENTICATED: 401,
    **dict.fromkeys((Outcome.FORBIDDEN, Outcome.BLOCKED, Outcome.CLOSED), 403),
    Outcome.NO_SUCH_MODEL: 404,
    **dict.fromkeys((Outcome.TOO_LARGE, Outcome.OVER_RATE), 413),
    **dict.fromkeys((Outcome.RATE_LIMITED, Outcome.QUOTA_SPENT, Outcome.TOO_MANY_CALLS), 429),
    Outcome.MODEL_FAILED: 500,
    **dict.fromkeys((Outcome.LIMITS_AWAY, Outcome.LOG_FAILED), 503),
    **dict.fromkeys((Outcome.UPSTREAM_AWAY, Outcome.UPSTREAM_SLOW), 503),
}


class Asked:
    """A request, as a handler's thread sees it. A caller with no key has no body read."""

    def __init__(self, request: Request, max_bytes: int) -> None:
        self.headers, self.names = dict(request.headers.items()), request.path_params
        self._request, self._max_bytes, self._loop = request, max_bytes, asyncio.get_running_loop()
        self._early: bytes | Refusal | None = None

    async def read_ahead(self) -> None:
        self._early = await self._read()

    def body(self) -> bytes:
        if (body := self._early) is None:
            reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
            try:
                body = reading.result(BODY_SECONDS + 1)
            except (CancelledError, TimeoutError):
                body = Refusal(Outcome.UNREADABLE, "the service is stopping")
        if isinstance(body, Refusal):
            raise body
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Refusal(Outcome.INVALID, "a body may be packed with gzip or deflate only")
        if encoding == "identity":
            return body
        try:
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, self._max_bytes + 1)
        except zlib.error:
            raise Refusal(Outcome.INVALID, f"the body is not packed with {encoding}") from None
        self._require_within(len(body))
        return body

    async def _read(self) -> bytes | Refusal:
        parts, size = [], 0
        try:
            self._require_within(int(self.headers.get("content-length", 0)))
            async with asyncio.timeout(BODY_SECONDS):
                async for part in self._request.stream():
                    self._require_within(size := size + len(part))
                    parts.append(part)
        except (ClientDisconnect, TimeoutError):
            return Refusal(Outcome.UNREADABLE, f"no whole body arrived in {BODY_SECONDS} s")
        except Refusal as refusal:
            return refusal
        return b"".join(parts)

    def _require_within(self, size: int) -> None:
        if size > self._max_bytes:
            raise Refusal(Outcome.TOO_LARGE, f"a request may have {self._max_bytes} bytes")


class HttpRoute(NamedTuple):
    method: str
    path: str
    handle: Callable[[Asked], Response]
    error: Callable[[Refusal], Any] = str  # what its clients expect under that key


def json_response(document: Any, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return Response(json_bodies.dump(document), status, headers, "application/json")


def with_prefix(routes: Sequence[HttpRoute], prefix: str) -> list[HttpRoute]:
    """The routes both as they are and under a gateway's prefix, which a client may have kept."""
    longer = [each._replace(path=unquote(prefix) + each.path) for each in routes if prefix]
    return [*routes, *longer]


def application(
    routes: Sequence[HttpRoute],
    threads: Executor,
    max_bytes: int,
    identify: Callable[[Request], str],
) -> Starlette:
    """Serves these routes and no other. `identify` names a request's client, if it has a key."""
    ahead = asyncio.Semaphore(_MAX_READ_AHEAD)

    def served(route: HttpRoute) -> Route:
        def handle(asked: Asked) -> Response:
            try:
                return route.handle(asked)
            except Refusal as refusal:
                return _refused(refusal, route.error(refusal))

        async def endpoint(request: Request) -> Response:
            asked, loop = Asked(request, max_bytes), asyncio.get_running_loop()
            # Reading here saves two changes of thread. Further bodies wait for the core's limits.
            if identify(request) and route.method == "POST" and not ahead.locked():
                async with ahead:
                    await asked.read_ahead()
                    return await loop.run_in_executor(threads, handle, asked)
            return await loop.run_in_executor(threads, handle, asked)

        return Route(route.path, endpoint, methods=[route.method])

    async def unknown(request: Request, error: Any) -> Response:
        said = {"error": f"leakgauge does not offer {request.method} {request.scope['path'][:200]}"}
        return json_response(said, error.status_code, error.headers or {})

    app = Starlette(routes=[*map(served, routes)], exception_handlers={HTTPException: unknown})
    app.router.redirect_slashes = False
    return app


def _refused(refusal: Refusal, error: Any) -> Response:
    headers = {calls.OUTCOME_HEADER: str(refusal.outcome)}
    if refusal.retry_seconds is not None:
        headers["retry-after"] = str(math.ceil(refusal.retry_seconds))
    if refusal.outcome is Outcome.UNAUTHENTICATED:
        headers["www-authenticate"] = "Bearer"
    return json_response({"error": error}, STATUS[refusal.outcome], headers)
