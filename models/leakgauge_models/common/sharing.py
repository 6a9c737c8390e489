"""How the clients of a service share memory and a model, so that none holds up another."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from leakgauge_models.common.jobs import CHECK_SECONDS, current_job, stop_if_unwanted

# A client that has been idle goes first for this long, so a short request runs in one go.
_HEAD_START_SECONDS = 0.5
_MAX_CLIENTS_REMEMBERED = 1024


class Room:
    """Lets each client have about one largest request in progress, or many smaller ones."""

    def __init__(self, largest: int) -> None:
        self._capacity = 1.25 * largest
        # A client's calls are few, so all of its small ones together are less than one large one.
        self._negligible = largest // 128
        self._used: Counter[str] = Counter()
        self._changed = threading.Condition()

    def take_for_the_job(self, amount: int) -> None:
        """Waits for room as `taken` does, and holds it until the job's reply has gone out."""
        if amount > self._negligible:
            current_job().held.enter_context(self.taken(amount))

    @contextmanager
    def taken(self, amount: int) -> Iterator[None]:
        """Waits until the current job's client has room for so much, and holds it for the block."""
        if amount <= self._negligible:
            yield
            return
        client = current_job().client
        with self._changed:
            while self._used[client] and self._used[client] + amount > self._capacity:
                self._changed.wait(CHECK_SECONDS)
                stop_if_unwanted()
            self._used[client] += amount
        try:
            yield
        finally:
            with self._changed:
                self._used -= Counter({client: amount})
                self._changed.notify_all()


@dataclass(eq=False)
class _Ticket:
    """One thread's place in the queue."""

    client: str
    thread: int
    called: threading.Event
    started: float = 0.0


class Turns:
    """A lock that goes next to the waiting client which has held it for the least time.

    This is start-time fair queueing. One client's threads go in the order in which they came.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: _Ticket | None = None
        self._waiting: list[_Ticket] = []
        self._seconds: dict[str, float] = {}  # that each client has had
        self._most_seconds = 0.0  # that any client had had when a turn of its began

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Waits for the current job's turn, and holds it for the block."""
        ticket = _Ticket(current_job().client, threading.get_ident(), threading.Event())
        stop_if_unwanted()
        try:
            self._queue(ticket)
            yield
        finally:
            with self._lock:
                if ticket in self._waiting:
                    self._waiting.remove(ticket)
                self._give_up(ticket)
                self._call_next()

    def pause(self) -> None:
        """Lets others go first if it is their turn. Long work calls this between its steps."""
        stop_if_unwanted()
        ticket = self._holder
        if ticket is not None and ticket.thread == threading.get_ident():
            self._queue(ticket)

    def _queue(self, ticket: _Ticket) -> None:
        with self._lock:
            self._give_up(ticket)
            self._waiting.append(ticket)
            self._call_next()
        while not ticket.called.wait(CHECK_SECONDS):
            stop_if_unwanted()

    def _give_up(self, ticket: _Ticket) -> None:
        if self._holder is not ticket:
            return
        if len(self._seconds) > _MAX_CLIENTS_REMEMBERED:
            self._seconds.clear()
        self._seconds[ticket.client] = self._seconds_of(ticket) + time.monotonic() - ticket.started
        self._holder = None
        ticket.called.clear()

    def _call_next(self) -> None:
        if self._holder is not None or not self._waiting:
            return
        ticket = min(self._waiting, key=self._seconds_of)
        self._waiting.remove(ticket)
        self._most_seconds = max(self._most_seconds, self._seconds_of(ticket))
        self._holder = ticket
        ticket.started = time.monotonic()
        ticket.called.set()

    def _seconds_of(self, ticket: _Ticket) -> float:
        least = self._most_seconds - _HEAD_START_SECONDS
        return max(self._seconds.get(ticket.client, least), least)
