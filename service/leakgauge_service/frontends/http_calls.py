"""What the HTTP fronts do with a request: run its handler, and send a reply or a refusal."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from leakgauge_models.common.jobs import Job, working_on
from leakgauge_proto import calls, json_bodies
from leakgauge_service.frontends.http_requests import Asked
from leakgauge_service.limits.work import WorkLimits
from leakgauge_service.refusals import Outcome, Refusal

_MAX_READ_AHEAD = 16
_REPLY_SECONDS, _PART_BYTES = 60, 2**16
STATUS = {
    **dict.fromkeys((Outcome.INVALID, Outcome.UNREADABLE, Outcome.OTHER_MODEL), 400),
    Outcome.UNAUTHENTICATED: 401,
    **dict.fromkeys((Outcome.FORBIDDEN, Outcome.BLOCKED, Outcome.CLOSED), 403),
    Outcome.NO_SUCH_MODEL: 404,
    **dict.fromkeys((Outcome.TOO_LARGE, Outcome.OVER_RATE), 413),
    **dict.fromkeys((Outcome.RATE_LIMITED, Outcome.QUOTA_SPENT, Outcome.TOO_MANY_CALLS), 429),
    Outcome.MODEL_FAILED: 500,
    **dict.fromkeys((Outcome.LIMITS_AWAY, Outcome.LOG_FAILED, Outcome.STOPPING), 503),
    **dict.fromkeys((Outcome.UPSTREAM_AWAY, Outcome.UPSTREAM_SLOW), 503),
    **dict.fromkeys((Outcome.ABANDONED, Outcome.TIMED_OUT), 504),
}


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
    limits: WorkLimits,
    identify: Callable[[Request], str],
) -> Starlette:
    """Serves these routes and no other. `identify` names a request's client, if it has a key."""
    ahead = asyncio.Semaphore(_MAX_READ_AHEAD)

    def served(route: HttpRoute) -> Route:
        def handle(asked: Asked) -> Response:
            try:
                with working_on(asked.job):
                    return route.handle(asked)
            except Refusal as refusal:
                return _refused(refusal, route.error(refusal))

        async def endpoint(request: Request) -> ASGIApp:
            asked = Asked(request, limits)
            # Reading here saves two changes of thread. Further bodies wait for the core's limits.
            if identify(request) and route.method == "POST" and not ahead.locked():
                async with ahead:
                    await asked.read_ahead()
                    response = await _while_wanted(asked, threads.submit(handle, asked))
            else:
                response = await _while_wanted(asked, threads.submit(handle, asked))
            return partial(_send, response, asked.job)

        return Route(route.path, endpoint, methods=[route.method])

    async def unknown(request: Request, error: Any) -> Response:
        said = {"error": f"leakgauge does not offer {request.method} {request.scope['path'][:200]}"}
        return json_response(said, error.status_code, error.headers or {})

    app = Starlette(routes=[*map(served, routes)], exception_handlers={HTTPException: unknown})
    app.router.redirect_slashes = False
    return app


async def _while_wanted(asked: Asked, work: Future[Response]) -> Response:
    """Waits for a handler, and tells it if its caller leaves meanwhile."""
    watching = asyncio.create_task(asked.notice_leaving())
    try:
        return await asyncio.wrap_future(work)
    except BaseException:
        asked.give_up()
        work.add_done_callback(lambda _: asked.job.held.close())
        raise
    finally:
        watching.cancel()


async def _send(response: Response, job: Job, scope: Scope, receive: Receive, send: Send) -> None:
    """Sends a reply, and then frees its job's room.

    A large one goes in parts, each once the last is out. Otherwise the replies that a caller never
    reads would pile up in memory.
    """
    with job.held:
        if len(body := response.body) > _PART_BYTES:

            async def parts() -> AsyncIterator[bytes | memoryview]:
                for start in range(0, len(body), _PART_BYTES):
                    yield body[start : start + _PART_BYTES]

            with suppress(TimeoutError):
                async with asyncio.timeout(_REPLY_SECONDS):
                    streamed = StreamingResponse(parts(), response.status_code, response.headers)
                    await streamed.stream_response(send)
        else:
            await response(scope, receive, send)


def _refused(refusal: Refusal, error: Any) -> Response:
    headers = {calls.OUTCOME_HEADER: str(refusal.outcome)}
    if refusal.retry_seconds is not None:
        headers["retry-after"] = str(math.ceil(refusal.retry_seconds))
    if refusal.outcome is Outcome.UNAUTHENTICATED:
        headers["www-authenticate"] = "Bearer"
    return json_response({"error": error}, STATUS[refusal.outcome], headers)
