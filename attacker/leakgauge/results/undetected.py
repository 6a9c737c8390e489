"""How far a run got before the monitor's first alarm, and before its block."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge.evaluation.leakage import blocked_at, first_alarm, flagged_by
from leakgauge.runs.folder import Run
from leakgauge_models.common import Array


@dataclass(frozen=True)
class FoundUndetected:
    """What a run had flagged at its own threshold when it was stopped, or else at its end."""

    attacker: str
    # The counts are floats because a study takes their mean over seeds.
    identified: float
    false_accusations: float
    queries: float
    stopped: bool
    # Those identified, less what guessing at its false-positive rate would give.
    above_chance: float

    @classmethod
    def before_alarm(cls, name: str, run: Run, member: Array) -> Self:
        alarm = first_alarm(run)
        in_time = run.decided_at < (alarm or np.inf)
        return cls._until(name, run, member, alarm, in_time)

    @classmethod
    def before_block(cls, name: str, run: Run, member: Array) -> Self:
        in_time = np.ones(len(member), bool)  # a run scores nothing once it is blocked
        return cls._until(name, run, member, blocked_at(run), in_time)

    @classmethod
    def _until(
        cls, name: str, run: Run, member: Array, stopped_at: int | None, in_time: Array
    ) -> Self:
        """Counts among the records `in_time`, which were decided before the run was stopped."""
        flagged = in_time & flagged_by(run)
        found = int((flagged & member).sum())
        false = int((flagged & ~member).sum())
        by_chance = false * int((in_time & member).sum()) / max(1, int((in_time & ~member).sum()))
        return cls(
            attacker=name,
            identified=found,
            false_accusations=false,
            queries=stopped_at or run.cost.queries,
            stopped=stopped_at is not None,
            above_chance=round(found - by_chance, 1),
        )

    def document(self) -> dict[str, object]:
        return dict(vars(self))


def furthest(attempts: Iterable[FoundUndetected]) -> FoundUndetected | None:
    """Picks the attempt that got furthest above chance, and of equals the cheapest."""
    return max(attempts, key=lambda attempt: (attempt.above_chance, -attempt.queries), default=None)
