"""/metrics over HTTP, behind a bearer token where one is set."""

import hmac
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from pydantic import SecretStr

from leakgauge_models.common import LeakgaugeError
from leakgauge_proto import calls


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since scrapes would drown the service's own messages."""


@contextmanager
def serving_metrics(
    registry: CollectorRegistry, address: str, token: SecretStr | None
) -> Iterator[str]:
    """Serves /metrics for the block, and yields the address that was bound."""
    exposition = make_wsgi_app(registry)
    wanted = None if token is None else f"Bearer {token.get_secret_value()}".encode()

    def guarded(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        given = request.get("HTTP_AUTHORIZATION", "").encode()
        if wanted is not None and not hmac.compare_digest(given, wanted):
            start("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            return [b"A metrics token is needed.\n"]
        body: Iterable[bytes] = exposition(request, start)
        return body

    host, port = calls.split_address(address)

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, guarded, Server, _QuietHandler)
    except OSError as error:
        raise LeakgaugeError(
            f"Cannot serve metrics on {address}: {error.strerror}. Choose another --metrics."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield calls.with_port(address, server.server_port)
        finally:
            server.shutdown()
