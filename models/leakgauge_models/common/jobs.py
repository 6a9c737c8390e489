"""The request that a thread works on, so that the work can stop once nobody waits for it.

A service runs each request as a job. Anywhere else there is no job, and nothing here has an effect.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from leakgauge_models.common.errors import ModelFailed

CHECK_SECONDS = 0.1  # how often a thread that waits looks at its job
# A caller or an upstream may end a call a moment before our own clock would.
_CLOCK_SLACK_SECONDS = 0.05


class Abandoned(ModelFailed):
    """Work was stopped, because its caller had left."""


class TimedOut(Abandoned):
    """Work was stopped, because its deadline had passed."""

    def __init__(self) -> None:
        super().__init__("The deadline has passed.", "the request did not end by its deadline")


class Stopping(Abandoned):
    """Work was stopped, because the service is."""

    def __init__(self) -> None:
        super().__init__("The service is stopping.", "the service is stopping; send it again")


@dataclass
class Job:
    """One request in progress: whose it is, and until when its answer is wanted."""

    has_left: Callable[[], bool] = lambda: False
    deadline: float = math.inf  # by time.monotonic
    closing_time: float = math.inf  # the service's, by the same clock
    client: str = ""
    # What the job holds until its reply has gone out. Its transport closes this.
    held: ExitStack = field(default_factory=ExitStack)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def end_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    @property
    def is_due(self) -> bool:
        """Whether the deadline has passed, by our clock or by another's."""
        return self.seconds_left <= _CLOCK_SLACK_SECONDS

    def reason_to_stop(self) -> Abandoned | None:
        has_left = self.has_left()
        if self.seconds_left == 0 or (has_left and self.is_due):
            return TimedOut()
        if has_left:
            return Abandoned("The caller has left.", "the caller has left")
        if time.monotonic() >= self.closing_time:
            return Stopping()
        return None


_current: ContextVar[Job] = ContextVar("job")


@contextmanager
def working_on(job: Job) -> Iterator[None]:
    """Makes this the thread's job for the block."""
    token = _current.set(job)
    try:
        yield
    finally:
        _current.reset(token)


def current_job() -> Job:
    """This thread's job, or else one that has no caller and no deadline."""
    return _current.get(None) or Job()


def stop_if_unwanted() -> None:
    """Raises Abandoned if the job's caller has left, or its deadline has passed."""
    job = _current.get(None)
    if job is None:
        return
    if reason := job.reason_to_stop():
        raise reason
