"""Whether the service can answer. Few callers at once get to ask an upstream or Redis."""

import threading

from leakgauge_service.core import Core
from leakgauge_service.frontends.signature import upstream_of

_MAX_ASKING = 4


class Readiness:
    """Call it to learn whether the service, and this version of any upstream, can answer."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._upstream = upstream_of(core.model)
        self._latest = True
        self._turns = threading.Semaphore(_MAX_ASKING)

    def __call__(self, version: str = "") -> bool:
        # These calls need no key, so the further ones get the latest answer, and hold no thread.
        if not self._turns.acquire(blocking=False):
            return self._latest
        try:
            is_ready = self._core.can_answer()
            if is_ready and self._upstream is not None:
                is_ready = self._upstream.is_ready(version)
            if not version:
                self._latest = is_ready
            return is_ready
        finally:
            self._turns.release()
