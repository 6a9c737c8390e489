"""Notices in the background that a proxy's upstream has become another model."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from leakgauge_models.common import LeakgaugeError, ModelFailed
from leakgauge_models.common.jobs import Job, working_on
from leakgauge_service.core import Core
from leakgauge_service.monitor.upstream_probe import UpstreamProbe

logger = logging.getLogger(__name__)
_EVERY_SECONDS = 60.0
_MOST_UNSURE_LOOKS = 60  # after which the references are checked, though no change has shown
_STOP_SECONDS = 1.0


class UpstreamWatch:
    """For a new model, it has records count again, and checks the references of monitor.risk."""

    def __init__(self, core: Core, probe: UpstreamProbe) -> None:
        self._model = core.model
        self._monitor = core.monitor
        self._design = core.monitor.design
        self._probe = probe
        self._unsure_looks = 0
        self._is_check_due = False

    def look(self) -> None:
        """Asks the upstream. One that fails has not changed, and is asked again the next time."""
        self._unsure_looks += 1
        with suppress(ModelFailed):
            self._compare_answers()
        if self._is_check_due or self._unsure_looks >= _MOST_UNSURE_LOOKS:
            with suppress(ModelFailed):
                self._check_references()
                self._is_check_due = False
                self._unsure_looks = 0

    def _compare_answers(self) -> None:
        if self._probe.answers_as_before():
            if self._probe.is_telling:
                self._unsure_looks = 0
        elif self._probe.finds_another_model():
            self._monitor.count_for(self._probe.identity(self._design.risks))
            self._is_check_due = True
            logger.warning(
                "The upstream answers as another model. If its training set has changed, restart "
                "with that as --members."
            )

    def _check_references(self) -> None:
        if not self._design.estimates_members:
            return
        # Twice, since a noisy upstream is checked so often that it could fail once by chance.
        if self._fault_of_references() and (fault := self._fault_of_references()):
            self._design.withdraw_risks(fault)
            logger.warning("Warning: %s.", self._design.risks_withdrawn)

    def _fault_of_references(self) -> str | None:
        risks = self._design.risks
        assert risks is not None and risks.require_like is not None
        try:
            risks.require_like(self._model)
        except ModelFailed:
            raise
        except LeakgaugeError as error:
            return str(error)
        return None


@contextmanager
def watching_upstream(core: Core, probe: UpstreamProbe) -> Iterator[UpstreamWatch]:
    """Watches for the block, in a thread of its own, so that a slow upstream holds nothing up."""
    watch = UpstreamWatch(core, probe)
    stop = threading.Event()

    def repeat() -> None:
        with working_on(Job(has_left=stop.is_set)):  # which ends a call in progress at the stop
            while not stop.wait(_EVERY_SECONDS):
                try:
                    watch.look()
                except Exception:
                    logger.exception("Cannot check whether the upstream has changed")

    thread = threading.Thread(target=repeat, name="upstream watch", daemon=True)
    thread.start()
    try:
        yield watch
    finally:
        stop.set()
        thread.join(_STOP_SECONDS)
