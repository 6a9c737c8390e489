"""HTTP calls to one server, each capped in time and size. No message holds a secret."""

import asyncio
import base64
import math
import os
import ssl
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Generator, Mapping
from concurrent.futures import wait
from contextlib import asynccontextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import httpx

from leakgauge_models.common import InputsRefused, LeakgaugeError, ModelFailed, errors
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.jobs import CHECK_SECONDS, stop_if_unwanted
from leakgauge_models.runtimes.upstream.base import (
    METADATA_SECONDS,
    READY_SECONDS,
    OnExchange,
    Result,
    server_failure,
)
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.clouds.signing import Request
from leakgauge_models.runtimes.upstream.error_texts import excerpt, secrets_in
from leakgauge_models.runtimes.upstream.relays import ROW_FIELDS_MARK
from leakgauge_proto import calls, json_bodies
from leakgauge_proto.tensors import MalformedTensor

MAX_REPLY_BYTES = 64 * 2**20
_MAX_REDIRECTS = 3
_METADATA_TRIES = 5
_PARTS_AHEAD = 16  # of a stream, that are read before anyone takes them
_CONNECT_SECONDS = 10
_LONGEST_WAIT = 3 * METADATA_SECONDS  # for a limit on metadata to pass
# Shorter than any usual server's, since a request sent as the server hangs up counts as lost.
_KEEP_ALIVE_SECONDS = 1.5
_FAILURES: dict[int, type[ModelFailed]] = {
    400: InputsRefused,
    404: errors.NoSuchModel,
    413: errors.TooManyRows,
    422: InputsRefused,
    429: errors.ModelBusy,
    500: errors.UpstreamError,
    503: errors.ModelAway,
    504: errors.ModelSlow,
}
_NO_SUCH_ROUTE = (400, 403, 404, 405, 501)
_NEVER_SENT = httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpClient:
    def __init__(self, url: str, credentials: Credentials, cloud: Cloud | None) -> None:
        self._cloud = cloud
        self._name = cloud.endpoint if cloud else calls.without_secrets(url)
        self._url = _parsed(url)
        headers = credentials.all_headers()
        if credentials.uses_tls and self._url.scheme == "http":
            raise LeakgaugeError(f"{self._name} has no TLS. Write https://.")
        login = self._url.username, self._url.password
        if any(login):
            basic = base64.b64encode(":".join(login).encode()).decode()
            headers[calls.KEY_HEADER] = f"Basic {basic}"
        self._given_secrets = [*secrets_in(headers), *login, *self._secrets_in_url()]
        self._url = self._url.copy_with(userinfo=b"")
        if self._url.scheme == "https":
            tls = credentials.tls_context()
        else:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, so it loads no certificates
        self._sign_in = cloud.sign_in(self._url, headers) if cloud else None
        self._client = httpx.AsyncClient(
            headers={"accept-encoding": "identity", **headers},
            verify=tls,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS),
            trust_env=not calls.is_loopback_host(self._url.host),
        )
        self._loop = _event_loop(os.getpid())
        self.is_leakgauge = False

    @property
    def _secrets(self) -> list[str]:
        return [*self._given_secrets, *(self._sign_in.secrets if self._sign_in else ())]

    def _secrets_in_url(self) -> list[str]:
        """Lists the query's values, and the parts of the path that messages leave out."""
        values = [pair.partition("=")[2] or pair for pair in self._url.query.decode().split("&")]
        hidden = [part for part in self.path.split("/") if unquote(part) not in unquote(self._name)]
        return [*values, *map(unquote, values), *hidden]

    @property
    def path(self) -> str:
        return self._url.raw_path.decode().partition("?")[0]

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), self._loop).result()

    def post(
        self,
        path: str,
        body: bytes,
        headers: Mapping[str, str],
        seconds: float,
        on_exchange: OnExchange,
    ) -> Reply:
        """Sends a prediction's request. Any answer but a success raises ModelFailed."""
        try:
            reply = self._send("POST", path, seconds, body, headers)
            if self._sign_in is not None and self._usual_status(reply) == 401:
                # Credentials can end before their time, or have no time that the library knows.
                on_exchange(len(body), len(reply.body), True)
                self._sign_in.forget()
                reply = self._send("POST", path, seconds, body, headers)
        except ModelFailed as failure:
            if not failure.is_refusal:
                on_exchange(len(body), 0, False)
            raise
        if reply.status >= 300:
            refused = self._failure(reply, body)
            on_exchange(len(body), len(reply.body), refused.is_refusal)
            raise refused
        on_exchange(len(body), len(reply.body), False)
        if self._cloud is not None:
            self.note_deployment(reply.headers.get(self._cloud.deployment_header))
        return reply

    def note_deployment(self, name: object) -> None:
        """Takes a reply's name for the model that gave it, and refuses a second model."""
        if self._cloud is not None and isinstance(name, str) and name:
            self._cloud.deployments.note(
                excerpt(name, self._sign_in.secrets if self._sign_in else ())
            )

    def post_for_stream(
        self, path: str, body: bytes, headers: Mapping[str, str], seconds: float
    ) -> Generator[bytes, None, None]:
        """Yields the parts of a reply's body as they come, each within so many seconds.

        Closing the generator closes the connection, which tells the server to stop.
        """
        parts: asyncio.Queue[bytes | Exception | None] = asyncio.Queue(_PARTS_AHEAD)
        headers = self._signed("POST", path, body, headers)

        async def read() -> None:
            try:
                async with self._response("POST", path, body, headers) as response:
                    if response.status_code >= 300:
                        raise self._failure(await self._whole(response), body)
                    self._require_usual_encoding(response)
                    size = 0
                    async for part in response.aiter_bytes():
                        size += len(part)
                        self._require_small(size)
                        await parts.put(part)
                await parts.put(None)
            except Exception as error:
                await parts.put(error)

        async def next_part() -> bytes | None:
            part = await parts.get()
            if isinstance(part, Exception):
                raise part
            return part

        reading = asyncio.run_coroutine_threadsafe(read(), self._loop)
        try:
            while (part := self._awaited(next_part(), seconds, body)) is not None:
                stop_if_unwanted()
                yield part
        finally:
            reading.cancel()

    def quotable(self, words: str, request: bytes) -> str:
        """Gives what may be shown of the server's own words about a request."""
        return excerpt(words, self._secrets, request)

    def document(self, path: str) -> dict[str, Any] | None:
        """Gets metadata, waiting out a short limit. None where the server has none there."""
        for tries_left in reversed(range(_METADATA_TRIES)):
            reply = self._send("GET", path, METADATA_SECONDS)
            if reply.status < 300 or reply.status in _NO_SUCH_ROUTE:
                break
            failure = self._failure(reply)
            seconds = failure.retry_seconds
            if not tries_left or seconds is None or seconds > _LONGEST_WAIT:
                raise failure
            time.sleep(seconds)
        if reply.status >= 300:
            return None
        try:
            document = json_bodies.parse(reply.body)
        except MalformedTensor:
            return None
        return document if isinstance(document, dict) else None

    def peek(self, path: str) -> Reply | None:
        """Sends a quick GET. None where no reply comes."""
        with suppress(ModelFailed):
            return self._send("GET", path, READY_SECONDS)
        return None

    def is_told_of_row_fields(self, path: str) -> bool:
        """Whether the reply to a GET has the header of a proxy that passes fields of rows."""
        reply = self.peek(path)
        return reply is not None and ROW_FIELDS_MARK in reply.headers

    def _send(
        self,
        method: str,
        path: str,
        seconds: float,
        body: bytes = b"",
        headers: Mapping[str, str] = {},
    ) -> Reply:
        headers = self._signed(method, path, body, headers)

        async def exchange() -> Reply:
            async with self._response(method, path, body, headers) as response:
                return await self._whole(response)

        return self._awaited(exchange(), seconds, body)

    def _signed(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str]
    ) -> Mapping[str, str]:
        """Adds any credentials of a cloud. That may block, so it stays out of the event loop."""
        if self._sign_in is None:
            return headers
        request = self._client.build_request(method, self._url_of(path), headers=headers)
        unsigned = Request(method, str(request.url), dict(request.headers), body)
        return {**headers, **self._sign_in.headers_for(unsigned)}

    def _url_of(self, path: str) -> httpx.URL:
        query = b"?" + self._url.query if self._url.query else b""
        return self._url.copy_with(raw_path=path.encode() + query)

    def _awaited(self, step: Coroutine[Any, Any, Result], seconds: float, body: bytes) -> Result:
        """Waits for a step of the exchange that sends `body`. Any failure raises ModelFailed."""
        call = asyncio.run_coroutine_threadsafe(_within(seconds, step), self._loop)
        try:
            # Leaving here closes the connection, which tells the server to stop too.
            while not wait([call], CHECK_SECONDS).done:
                stop_if_unwanted()
            return call.result()
        except TimeoutError:
            message = f"{self._name} gave no whole reply in {seconds:.3g} s."
            raise server_failure(errors.ModelSlow, message) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            # An error of the protocol quotes what the server sent.
            quoted = body if isinstance(error, httpx.RemoteProtocolError) else b""
            cause = excerpt(_deepest(error), self._secrets, quoted)
            if isinstance(error, _NEVER_SENT):
                message = f"Cannot connect to {self._name}: {cause}."
                raise server_failure(errors.ModelAway, message, is_refusal=True) from None
            raise server_failure(errors.ReplyBroken, f"{self._name} broke off: {cause}.") from None
        finally:
            call.cancel()

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[httpx.Response]:
        """Sends a request, and follows only redirects that keep its method and its origin.

        A request with a cloud's credentials follows none.
        """
        url = self._url_of(path)
        for _ in range(_MAX_REDIRECTS + 1):
            async with self._client.stream(method, url, content=body, headers=headers) as response:
                self.is_leakgauge = response.headers.get("server") == "leakgauge"
                if response.next_request is None:
                    yield response
                    return
                moved = response.next_request
            is_same = moved.method == method and _origin(moved.url) == _origin(self._url)
            if not is_same or self._sign_in is not None:
                break
            url = moved.url
        to = excerpt(calls.without_secrets(str(moved.url)), self._secrets)
        message = (
            f"{self._name} redirects to {to}, which is not followed. Give that URL if it is right."
        )
        raise server_failure(ModelFailed, message, is_refusal=True, status=response.status_code)

    async def _whole(self, response: httpx.Response) -> Reply:
        self._require_usual_encoding(response)
        body = bytearray()
        async for part in response.aiter_bytes():
            self._require_small(len(body) + len(part))
            body += part
            if response.status_code == 500:
                break  # which ends the connection: after a crash, uvicorn drops it unannounced
        return Reply(response.status_code, response.headers, bytes(body))

    def _require_usual_encoding(self, response: httpx.Response) -> None:
        # Other encodings, or one inside another, can unpack to any size in one step.
        if response.headers.get("content-encoding", "") not in ("", "identity", "gzip", "deflate"):
            raise server_failure(ModelFailed, f"{self._name} gave an encoding that was not asked.")

    def _require_small(self, size: int) -> None:
        if size > MAX_REPLY_BYTES:
            message = f"{self._name} gave a reply of more than {MAX_REPLY_BYTES >> 20} MiB."
            raise server_failure(ModelFailed, f"{message} Give a smaller --model-option batch=N.")

    def _failure(self, reply: Reply, request: bytes = b"") -> ModelFailed:
        # A leakgauge service's refusals repeat no input.
        quoted = b"" if calls.OUTCOME_HEADER in reply.headers else request
        words = excerpt(reply.body[: 2**16].decode(errors="replace"), self._secrets, quoted)
        message = f"{self._name} gave {reply.status}"
        message += f": {words}." if words else "."
        status = self._usual_status(reply)
        if status in (401, 403) and self._cloud is not None:
            message += f" {self._cloud.advice_on_refusal(self._sign_in is not None)}"
        elif status in (401, 403):
            message += " Check --api-key or --header."
        # Gateways give these, and codes of their own from 520, once they have passed a request on.
        is_lost = status in (502, 504) or status >= 520
        return server_failure(
            _FAILURES.get(status, errors.ReplyBroken if is_lost else ModelFailed),
            message,
            status=reply.status,
            is_refusal=not is_lost,
            reason=reply.headers.get(calls.OUTCOME_HEADER, ""),
            retry_seconds=_retry_after(reply.headers) if status in (429, 503) else None,
        )

    def _usual_status(self, reply: Reply) -> int:
        """Returns what a reply's status means, since a cloud has its own codes for some errors."""
        if self._cloud is None or reply.status < 400 or calls.OUTCOME_HEADER in reply.headers:
            return reply.status
        return self._cloud.usual_status(reply.status, reply.headers, reply.body)


async def _within(seconds: float, step: Coroutine[Any, Any, Result]) -> Result:
    async with asyncio.timeout(seconds):
        return await step


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """Starts one loop for a process's clients. Only there can a deadline end a dripping reply."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _parsed(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        parts = urlsplit(url.strip())
        if (
            parts.hostname
            and parts.port != 0
            and calls.without_secrets(url) != calls.UNREADABLE_URL
        ):
            return httpx.URL(url.strip())
    raise LeakgaugeError(
        "The URL is malformed. Write http(s)://HOST:PORT/PATH, and in a password, path or query "
        "write %2F for /, %3F for ?, %23 for # and %40 for @."
    )


def _origin(url: httpx.URL) -> tuple[object, ...]:
    return url.scheme, url.host, url.port


def _deepest(error: BaseException) -> str:
    """Describes the first cause of an error, since the layers above it say little."""
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return str(error) or type(error).__name__


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Reads Retry-After: seconds, or a date, which goes by the server's own clock."""
    header = headers.get("retry-after", "")
    with suppress(ValueError):
        seconds = float(header)
        return max(0.0, seconds) if math.isfinite(seconds) else None
    then = _timestamp(header)
    if then is None:
        return None
    now = _timestamp(headers.get("date", "")) or time.time()
    return max(0.0, then - now)


def _timestamp(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
