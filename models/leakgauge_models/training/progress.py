"""How a long training says how far it has come."""

from collections.abc import Callable

Step = Callable[[], None]  # called once for each of a trainer's `steps`
Progress = Callable[[float], None]  # told which share of the training is done, from 0 to 1
FINE_STEPS = 100  # of a trainer that runs its own loop, and so can report within one model


def ignore_progress(share: float) -> None:
    """Stands in where nobody is watching."""


def report_part(progress: Progress, part: int, parts: int, share: float) -> None:
    """Reports a `share` of one of several equal parts, such as epochs, which count from 0."""
    progress((part + share) / parts)


class StepCounter:
    """Turns shares into exactly `steps` calls of `step`, even if training stops early."""

    def __init__(self, step: Step, steps: int) -> None:
        self._step = step
        self._steps = steps
        self._done = 0

    def reach(self, share: float) -> None:
        """Takes the steps up to this share. The last is kept for the work that follows training."""
        self._advance_to(min(int(share * self._steps), self._steps - 1))

    def finish(self) -> None:
        self._advance_to(self._steps)

    def _advance_to(self, count: int) -> None:
        while self._done < count:
            self._step()
            self._done += 1
