"""The metrics address: /metrics, and the live page. What reveals membership needs a secret."""

import socket
import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from leakgauge_models.common import LeakgaugeError
from leakgauge_proto import calls
from leakgauge_service.config import ServiceConfig, Tls
from leakgauge_service.core import Core
from leakgauge_service.frontends.live_page import routes

_TIMEOUT_SECONDS = 10
_TLS_HANDSHAKE = b"\x16"  # the first byte of every TLS connection


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since scrapes would drown the service's own messages."""


class _Server(ThreadingWSGIServer):
    """Answers HTTP. With a certificate it answers HTTPS too, on the same port.

    So the page can be encrypted, while `watch` and Prometheus go on scraping over HTTP.
    """

    request_queue_size = 64  # a browser opens several connections at once

    def __init__(self, host: str, port: int, tls: Tls | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._tls = None
        if tls is not None:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(tls.certificate, tls.key)
        super().__init__((host, port), _QuietHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_TIMEOUT_SECONDS)
        # A browser opens connections that it never uses, and drops one whose certificate it doubts.
        with suppress(OSError):
            if self._tls is not None and request.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
                with self._tls.wrap_socket(request, server_side=True) as encrypted:
                    super().finish_request(encrypted, client_address)
            else:
                super().finish_request(request, client_address)


@contextmanager
def serving_metrics(core: Core) -> Iterator[str]:
    """Serves /metrics and the live page for the block, and yields the address that was bound."""
    address = core.config.metrics
    every_metric = make_wsgi_app(core.metrics.registry)
    public_metrics = make_wsgi_app(core.metrics.public_registry)
    page = routes.LivePage(core)

    def guarded(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        authorization = request.get("HTTP_AUTHORIZATION", "")
        body: Iterable[bytes]
        if request["PATH_INFO"] in routes.PATHS:
            body = page(request, start)
        elif core.access.may_scrape(authorization):
            body = every_metric(request, start)
        elif not authorization and core.config.metrics_token is None:
            body = public_metrics(request, start)
        else:
            start("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            body = [b"The operator's secret is needed.\n"]
        return body

    try:
        server = _Server(*calls.split_address(address), core.config.tls)
    except OSError as error:
        raise LeakgaugeError(
            f"Cannot serve metrics on {address}: {error.strerror}. Choose another --metrics."
        ) from None
    server.set_app(guarded)
    with closing(page), server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield calls.with_port(address, server.server_port)
        finally:
            server.shutdown()


def page_url(address: str, config: ServiceConfig) -> str:
    """Returns where a browser finds the live page, given the address that was bound."""
    host, port = calls.split_address(address)
    if calls.is_loopback_host(host):
        return f"http://{address}/"  # a certificate seldom names loopback, and none is needed there
    if host in ("0.0.0.0", "::"):
        address = f"{socket.gethostname()}:{port}"
    return f"{'https' if config.tls else 'http'}://{address}/"
