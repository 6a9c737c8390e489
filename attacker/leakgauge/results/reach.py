"""How far a run got before the monitor's first alarm, and before its block."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge.evaluation.intervals import proportion
from leakgauge.evaluation.leakage import blocked_at, first_alarm
from leakgauge.results.best_run import FAR_PAST
from leakgauge.runs.folder import Run
from leakgauge_models.common import Array


@dataclass(frozen=True)
class Reach:
    """What a run had flagged at its own threshold when it was stopped, or else at its end."""

    attacker: str
    identified: float
    false_accusations: float
    queries: float
    stopped: bool
    overshot: bool  # whether it accused so freely that its flags are no count of members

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
        rate = proportion(false, int((seen & ~member).sum()), "").low or 0
        overshot = rate > FAR_PAST * run._manifest.settings.fpr
        return cls(name, found, false, end or run.cost.queries, end is not None, overshot)

    def document(self) -> dict[str, object]:
        return dict(vars(self))


def furthest(reaches: Iterable[Reach]) -> Reach | None:
    """The one that identified most without accusing freely, and then the cheapest."""
    fair = (each for each in reaches if not each.overshot)
    return max(fair, key=lambda each: (each.identified, -each.queries), default=None)
