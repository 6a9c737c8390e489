"""How far a run got before the monitor's first alarm, and before its block."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge.evaluation.leakage import blocked_at, first_alarm
from leakgauge.runs.folder import Run
from leakgauge_models.common import Array


@dataclass(frozen=True)
class FoundUndetected:
    """What a run had flagged at its own threshold when it was stopped, or else at its end."""

    attacker: str
    identified: float
    false_accusations: float
    queries: float
    stopped: bool
    above_chance: (
        float  # those identified, less what guessing at its false-positive rate would give
    )

    @classmethod
    def before_alarm(cls, name: str, run: Run, member: Array) -> Self:
        alarm = first_alarm(run)
        return cls._until(name, run, member, alarm, run._decided_at < (alarm or np.inf))

    @classmethod
    def before_block(cls, name: str, run: Run, member: Array) -> Self:
        return cls._until(name, run, member, blocked_at(run), np.ones(len(member), bool))

    @classmethod
    def _until(cls, name: str, run: Run, member: Array, end: int | None, seen: Array) -> Self:
        flagged = seen & (False if run.flagged is None else run.flagged)
        found, false = (int((flagged & side).sum()) for side in (member, ~member))
        by_chance = false * int((seen & member).sum()) / max(1, int((seen & ~member).sum()))
        excess = round(found - by_chance, 1)
        return cls(name, found, false, end or run.cost.queries, end is not None, excess)

    def document(self) -> dict[str, object]:
        return dict(vars(self))


def furthest(reaches: Iterable[FoundUndetected]) -> FoundUndetected | None:
    """The one that got furthest above chance, and then the cheapest."""
    return max(reaches, key=lambda each: (each.above_chance, -each.queries), default=None)
