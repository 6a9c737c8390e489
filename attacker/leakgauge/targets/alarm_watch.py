"""Whether a service's monitor has yet to raise its first alarm on a run."""

from collections.abc import Callable

from leakgauge.targets.base import Target
from leakgauge.targets.errors import NotObserved

_MIN_QUERIES = 32  # between two questions
_GROWTH = 1.25


class AlarmWatch:
    """Asks now and then, at query counts that grow by a quarter, until the answer is no."""

    def __init__(self, ask: Callable[[], bool] = lambda: False) -> None:
        self._ask = ask
        self._is_quiet = True
        self._next = 0.0

    def is_quiet(self, queries: int) -> bool:
        """Whether a monitor is watching and has raised no alarm, as far as is known."""
        if self._is_quiet and queries >= self._next:
            self._is_quiet = self._ask()
            self._next = max(queries + _MIN_QUERIES, queries * _GROWTH)
        return self._is_quiet


def awaits_an_alarm(target: Target, run: str) -> bool:
    """Whether the run is watched by some rule, and none has raised an alarm."""
    try:
        exposure = target.exposure(run)
    except NotObserved:
        return False
    return bool(exposure.rules) and not exposure.alarms
