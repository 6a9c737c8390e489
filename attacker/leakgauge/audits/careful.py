"""An audit's test of the monitor and the block, by attackers who try to get past them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leakgauge.audits.records import Records
from leakgauge.evaluation.intervals import Measured, proportion
from leakgauge.results.findings import Finding
from leakgauge.results.reach import Reach, furthest
from leakgauge.runs.tactics import Tactics
from leakgauge.targets import BudgetedTarget, Exposure, Target
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset

MIN_NON_MEMBERS, MAX_PROBED, ORDINARY_CLIENT = 200, 500, "ordinary"
_MIN_ORDINARY, _MAX_ORDINARY = 120, 2000
ATTACKERS = {
    "careful-plain": Tactics(),
    "careful-light-disguise": Tactics(disguise="noise=0.05"),
    "careful-heavy-disguise": Tactics(disguise="noise=0.3"),
    "careful-cover": Tactics(cover_ratio=99),
}


def repeats_for(noise: float, has_classes: bool) -> int:
    """Enough to bring noise on logits down to about 0.5. A regressor's is in unknown units."""
    return int(np.clip(np.ceil(4 * noise**2), 4, 64)) if has_classes else 16


class NonMembers(NamedTuple):
    """The non-members' rows, split so that no record both calibrates and judges the monitor."""

    calibrating: Array
    judging: Array

    @classmethod
    def split(cls, records: Records, calibrates: bool) -> "NonMembers":
        rows = np.flatnonzero(~records.member)
        if not calibrates or len(rows) < MIN_NON_MEMBERS:
            return cls(rows[:0], rows)
        units = records.units.of_record[rows]
        count = np.clip(len(rows) // 3, _MIN_ORDINARY, _MAX_ORDINARY)
        chosen = units < np.sort(units)[count]  # whole persons, who are in a random order
        return cls(rows[chosen], rows[~chosen])


def send_ordinary(target: Target, records: Dataset) -> Exposure:
    """Sends records as an honest client would, and gives what the monitor made of them."""
    wire = BudgetedTarget(target, None, target.describe(records))
    sample = records.take(slice(_MAX_ORDINARY)).shaped_for(wire.description.spec, "The model")
    for batch in sample.batches(256):
        wire.ask(wire.description.endpoints[0], batch)
    if wire.failure is not None:
        raise wire.failure
    return target.exposure(wire.traffic.run)


@dataclass(frozen=True)
class Standoff:
    """How far each attacker got against the monitor and, where one was tried, against a block."""

    findings: Sequence[Finding]
    is_careful: bool  # or these are the audit's usual runs
    enforce: Mapping[str, Any]  # the block that they met; empty for none
    calibrating: int  # non-members
    ordinary: Exposure | None  # of the others

    @cached_property
    def reaches(self) -> list[tuple[Finding, Reach, Reach | None]]:
        """Each watched run that has a threshold, with its reach before the alarm and the block."""
        found = []
        for each in self.findings:
            if (
                each.member is not None
                and each.flags
                and each.run.exposure
                and each.run.exposure.rules
            ):
                given = each.name, each.run, each.member
                block = Reach.before_block(*given) if self.enforce else None
                found.append((each, Reach.before_alarm(*given), block))
        return found

    @property
    def before_alarm(self) -> Reach | None:
        return furthest(alarm for _, alarm, _ in self.reaches)

    @property
    def before_block(self) -> Reach | None:
        return furthest(block for *_, block in self.reaches if block)

    @property
    def match_rate(self) -> Measured | None:
        if (seen := self.ordinary) is None or "training-records" not in seen.rules:
            return None
        return proportion(seen.training_record_near_matches or 0, seen.queries, "none was sent")

    def document(self) -> dict[str, Any]:
        def before(alarm: Reach | None, block: Reach | None) -> dict[str, Any]:
            return {
                "before_alarm": alarm and alarm.document(),
                "before_block": block and block.document(),
            }

        return {
            **before(self.before_alarm, self.before_block),
            "enforce": dict(self.enforce),
            "calibrating_non_members": self.calibrating,
            "ordinary_queries": self.ordinary and self.ordinary.queries,
            "ordinary_match_rate": self.match_rate and self.match_rate.model_dump(),
            "ordinary_alarms": self.ordinary and [alarm.rule for alarm in self.ordinary.alarms],
            "attackers": [
                {"run": finding.name, **finding.manifest.settings.tactics, **before(alarm, block)}
                for finding, alarm, block in self.reaches
            ],
        }
