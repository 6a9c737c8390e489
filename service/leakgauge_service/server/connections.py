"""A listening socket that callers cannot fill by opening connections and sending nothing."""

import asyncio
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

MAX_CONNECTIONS = 1024
STRANGER_SECONDS = 30  # for which a caller who has shown no key keeps a connection
_MAX_CLOSING = 32
Ends = tuple[tuple[Any, ...], tuple[Any, ...]]  # a connection's two addresses


class _Connection(socket.socket):
    """An accepted socket that tells its listener when it closes."""

    client = ""  # until it has shown a key
    on_close: Callable[[], None]
    timer: asyncio.TimerHandle

    def close(self) -> None:
        self.on_close()
        super().close()


class FairListener(socket.socket):
    """Caps the open connections. A further one ends the idlest of the client with the most.

    Callers with no key count as one client, and keep a connection for half a minute. It works at
    the socket, so that it covers a TLS handshake too. Only asyncio's thread may use it.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        # The other half is left to the log, gRPC and the upstream.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._maximum = min(MAX_CONNECTIONS, files // 2) if files > 0 else MAX_CONNECTIONS
        self._open: dict[Ends, _Connection] = {}
        self._by_client: dict[str, dict[Ends, None]] = {}  # each with the idlest first
        self._closing: set[_Connection] = set()

    def accept(self) -> tuple[socket.socket, Any]:
        if len(self._closing) >= _MAX_CLOSING:
            raise BlockingIOError  # the loop then closes those, and reads the others' requests
        plain, address = super().accept()
        ends = address[:2], plain.getsockname()[:2]
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._end(ends)  # an earlier one between the same two, which is not yet known to be gone
        if len(self._open) >= self._maximum:
            greediest = max(self._by_client.values(), key=len)
            self._end(next(iter(greediest)))
        connection = _Connection(fileno=plain.detach())
        self._open[ends] = connection
        connection.on_close = partial(self._release, ends, connection)
        connection.timer = asyncio.get_running_loop().call_later(STRANGER_SECONDS, self._end, ends)
        self._by_client.setdefault("", {})[ends] = None
        return connection, address

    def note_request(self, ends: Ends, client: str) -> None:
        """Marks a connection as this client's, and as the one that it used last."""
        if not client:
            return
        connection = self._forget(ends)
        if connection is not None:
            connection.client = client
            self._open[ends] = connection
            self._by_client.setdefault(client, {})[ends] = None

    def _end(self, ends: Ends) -> None:
        connection = self._forget(ends)
        if connection is not None:
            self._closing.add(connection)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _release(self, ends: Ends, connection: _Connection) -> None:
        self._closing.discard(connection)
        if self._open.get(ends) is connection:
            self._forget(ends)

    def _forget(self, ends: Ends) -> _Connection | None:
        connection = self._open.pop(ends, None)
        if connection is not None:
            connection.timer.cancel()
            del self._by_client[connection.client][ends]
            if not self._by_client[connection.client]:
                del self._by_client[connection.client]
        return connection
