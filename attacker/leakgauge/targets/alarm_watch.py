"""Whether a service's monitor has yet to raise its first alarm on a run."""

from collections.abc import Callable

from leakgauge.targets.base import Target
from leakgauge.targets.errors import NotObserved

_MIN_QUERIES, _GROWTH = 32, 1.25


class AlarmWatch:
    """Asks now and then, at query counts that grow by a quarter, until the answer is no."""

    def __init__(self, ask: Callable[[], bool] = lambda: False) -> None:
        self._ask, self._is_quiet, self._next = ask, True, 0.0

    def is_quiet(self, queries: int) -> bool:
        if self._is_quiet and queries >= self._next:
            self._is_quiet, self._next = self._ask(), max(queries + _MIN_QUERIES, queries * _GROWTH)
        return self._is_quiet


def awaits_an_alarm(target: Target, run: str) -> bool:
    """Whether the run is watched by some rule, and none has raised an alarm."""
    try:
        exposure = target.exposure(run)
    except NotObserved:
        return False
    return bool(exposure.rules) and not exposure.alarms
