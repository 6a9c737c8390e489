"""What the service does between requests, and when there are none."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from leakgauge_service.core import Core
from leakgauge_service.refusals import Refusal

logger = logging.getLogger(__name__)
_EVERY_SECONDS, _DAY = 2, 86_400


@contextmanager
def housekeeping(core: Core) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_EVERY_SECONDS):
            _tidy(core, stop)

    _tidy(core, stop)
    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _tidy(core: Core, stop: threading.Event) -> None:
    with suppress(Refusal):
        core.allowances.report_all()
    if (days := core.config.retention_days) is not None:
        try:
            # In small steps, between which requests are logged.
            while core.log.forget_some(time.time() - days * _DAY) and not stop.wait(0.001):
                pass
            core.log.erase_forgotten()
        except sqlite3.Error as error:
            logger.error("Cannot remove old entries from %s: %s", core.log.path, error)
