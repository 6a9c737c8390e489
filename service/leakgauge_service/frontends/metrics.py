"""/metrics over HTTP. The metrics that reveal membership need the operator's secret."""

import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from leakgauge_models.common import LeakgaugeError
from leakgauge_proto import calls
from leakgauge_service.core import Core


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since scrapes would drown the service's own messages."""


@contextmanager
def serving_metrics(core: Core) -> Iterator[str]:
    """Serves /metrics for the block, and yields the address that was bound."""
    address = core.config.metrics
    every_metric = make_wsgi_app(core.metrics.registry)
    public_metrics = make_wsgi_app(core.metrics.public_registry)

    def guarded(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        authorization = request.get("HTTP_AUTHORIZATION", "")
        body: Iterable[bytes]
        if core.access.may_scrape(authorization):
            body = every_metric(request, start)
        elif not authorization and core.config.metrics_token is None:
            body = public_metrics(request, start)
        else:
            start("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            body = [b"The operator's secret is needed.\n"]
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
