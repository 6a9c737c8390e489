"""The counts of a service that has no replicas.

The `limits` library's memory store keeps an entry a query, and starts a thread to copy them all
every 10 ms. These windows keep an entry a request, and need no thread.
"""

import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from limits import RateLimitItem

HINT_SECONDS = 0.002  # added to a hint of when to retry, so that the retry is not just too early


@dataclass
class _Window:
    """One client's moving window, as running totals of rows."""

    # For each request still in the window: `charged` just after it, and the time when it leaves.
    requests: deque[tuple[int, float]] = field(default_factory=deque)
    charged: int = 0  # all rows so far
    expired: int = 0  # those of them that have left the window


class MemoryLimiter:
    """Has the methods of RedisLimiter, of which only `charge` has work to do without replicas."""

    def __init__(self) -> None:
        self._windows: defaultdict[str, _Window] = defaultdict(_Window)

    def charge(self, rate: RateLimitItem, client: str, rows: int) -> float | None:
        """Charges `rows` if they fit the rate, and otherwise gives the seconds until they will."""
        window = self._windows[client]
        now = time.monotonic()
        while window.requests and window.requests[0][1] <= now:
            window.expired, _ = window.requests.popleft()
        must_expire = window.charged + rows - rate.amount
        if must_expire > window.expired:
            _, expiry = window.requests[bisect_left(window.requests, (must_expire,))]
            return expiry - now + HINT_SECONDS
        window.charged += rows
        window.requests.append((window.charged, now + rate.get_expiry()))
        return None

    def reached(self) -> AbstractContextManager[None]:
        return nullcontext()

    def report(self, client: str, spent: int, maximum: int | None) -> int:
        return 0

    def report_all(self, spent: Mapping[str, int]) -> None:
        pass
