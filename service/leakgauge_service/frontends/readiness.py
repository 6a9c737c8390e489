"""Whether the model can answer. An upstream is asked, but never by many callers at once."""

import threading

from leakgauge_models.runtimes.upstream import RemoteRuntime

_MAX_ASKING = 4


class Readiness:
    def __init__(self, upstream: RemoteRuntime | None) -> None:
        self._upstream, self._latest = upstream, True
        self._turns = threading.Semaphore(_MAX_ASKING)

    def __call__(self, version: str = "") -> bool:
        # These calls need no key, so the further ones get the latest answer, and hold no thread.
        if self._upstream is None or not self._turns.acquire(blocking=False):
            return self._latest
        try:
            is_ready = self._upstream.is_ready(version)
            self._latest = self._latest if version else is_ready
            return is_ready
        finally:
            self._turns.release()
