"""The service's background work, which no request should wait for or be able to time."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from leakgauge_service.core import Core
from leakgauge_service.refusals import Refusal

logger = logging.getLogger(__name__)
_EVERY_SECONDS = 2
_SECONDS_A_DAY = 86_400


@contextmanager
def housekeeping(core: Core) -> Iterator[None]:
    """For the block, announces alarms, keeps Redis up to date and removes old log entries."""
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
        core.metrics.announce_alarms()


def _tidy(core: Core, stop: threading.Event) -> None:
    core.metrics.announce_alarms()
    core.metrics.show_blocked(core.monitor.blocks(), core.monitor.dry_run_blocks())
    with suppress(Refusal):
        core.allowances.report_all()
        if core.config.limits.counts_tokens:
            core.tokens.report_all()
    if core.config.retention_days is not None:
        _remove_old_entries(core, core.config.retention_days * _SECONDS_A_DAY, stop)


def _remove_old_entries(core: Core, seconds_kept: float, stop: threading.Event) -> None:
    try:
        # In small steps, between which requests are logged.
        while core.log.forget_some(time.time() - seconds_kept) and not stop.wait(0.001):
            pass
        core.log.erase_forgotten()
    except sqlite3.Error as error:
        logger.error("Cannot remove old entries from %s: %s", core.log.path, error)
