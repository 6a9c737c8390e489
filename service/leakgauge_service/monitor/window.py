"""One rule's count for one client."""

from collections import deque

import numpy as np

from leakgauge_models.common import Array

_MAX_RUNS = 64


class Window:
    """Raises an alarm when more than `maximum` counted queries fall within `seconds`.

    The count is the client's, since run tags are the caller's to choose. The alarm is raised once a
    window for each run, so that each run's Exposure shows it.
    """

    def __init__(self, maximum: int, seconds: float) -> None:
        self._maximum, self._seconds = maximum, seconds
        self._requests: deque[tuple[float, int]] = deque()
        self._count = 0
        self._raised: dict[str, float] = {}

    def add(self, counted: Array, now: float, run: str) -> int | None:
        """Gives the row (from 1) of the mask `counted` that raises the alarm, if one does."""
        if not len(rows := counted.nonzero()[0]):
            return None
        self._forget(before=now - self._seconds)
        room = max(0, self._maximum - self._count)
        self._requests.append((now, len(rows)))
        self._count += len(rows)
        if len(rows) <= room or now - self._raised.get(run, -np.inf) < self._seconds:
            return None
        self._raised[run] = now
        if len(self._raised) > _MAX_RUNS:
            del self._raised[next(iter(self._raised))]
        return int(rows[room]) + 1

    def _forget(self, before: float) -> None:
        """Drops what has expired, and what is not needed to know that the count is passed."""
        while self._requests:
            time, count = self._requests[0]
            if time > before and self._count - count < self._maximum:
                return
            self._requests.popleft()
            self._count -= count
