"""Waits out rate limits and outages, for any transport."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

from leakgauge.targets import Description, Exposure, Pending, Reply, Target, Traffic
from leakgauge.targets.errors import ReplyLost, TargetFailed
from leakgauge_models.common import Array, say
from leakgauge_models.data import Dataset

_RETRY_SECONDS = 0.5
_LONG_WAIT_SECONDS = 15  # a longer wait is announced
MAX_WAIT_SECONDS = 86_400


@dataclass
class RateLimited(Exception):
    """The request was refused, and may be sent again after so many seconds."""

    seconds: float


@dataclass
class Unavailable(Exception):
    """The server is away, and may come back."""

    failure: TargetFailed  # what to raise if it stays so
    reply_lost: bool  # whether the request may have been answered
    seconds: float = 0  # that the server asked to be left alone


class Transport(Target, Protocol):
    """A target whose replies may also raise RateLimited or Unavailable."""

    sends_ahead: bool  # whether a request is sent before its reply is asked for

    def is_up(self) -> bool: ...

    def close(self) -> None: ...


class RetryingTarget:
    """Sends a request again after a rate limit, or after an outage of at most `wait` seconds."""

    def __init__(self, transport: Transport, name: str, wait: float) -> None:
        self._transport = transport
        self._name = name
        self._wait = wait
        self._give_up_at = math.inf  # which is set while the server is away
        self._waits = 0  # for a rate limit, so far

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self, like: Dataset | None = None) -> Description:
        self._give_up_at = math.inf
        self._waits = 0
        return self._transport.describe(like)

    def exposure(self, run: str) -> Exposure:
        return self._transport.exposure(run)

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        send = partial(self._transport.request, endpoint, inputs, labels, traffic)
        # Once a limit is met, a second request in flight would only be refused as well.
        is_early = self._transport.sends_ahead and not self._waits
        return partial(self._finish, send() if is_early else None, send, traffic)

    def _finish(
        self, early: Pending | None, send: Callable[[], Pending], traffic: Traffic
    ) -> Reply:
        pending = early or send()
        has_waited = early is not None and self._waits > 0
        while True:
            try:
                reply = pending()
                self._give_up_at = math.inf
                return reply
            except RateLimited as limit:
                # The request before it may have sat out this wait already.
                wait = 0 if has_waited else limit.seconds
                has_waited = False
                self._waits += 1
                say(f"Rate limited: waiting {wait:,.0f} s.", wait > _LONG_WAIT_SECONDS)
                time.sleep(wait)
                traffic.seconds_waited += wait
            except Unavailable as outage:
                self._pause(outage)
                traffic.seconds_waited += outage.seconds
                while outage.reply_lost and not self._transport.is_up():
                    self._pause(outage)
                if outage.reply_lost:
                    raise ReplyLost(outage.failure.lost_rows) from None
            pending = send()

    def _pause(self, outage: Unavailable) -> None:
        if self._give_up_at == math.inf:
            say(f"{self._name} is not answering: trying again for {self._wait:g} s.")
            self._give_up_at = time.monotonic() + self._wait
        if time.monotonic() >= self._give_up_at:
            outage.failure.is_outage = True
            raise outage.failure from None
        say(f"It asks for a wait of {outage.seconds:,.0f} s.", outage.seconds > _LONG_WAIT_SECONDS)
        time.sleep(max(outage.seconds, _RETRY_SECONDS))
