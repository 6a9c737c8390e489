"""How far attackers got against the monitor and the block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leakgauge.evaluation.intervals import Measured, proportion
from leakgauge.results.findings import Finding
from leakgauge.results.undetected import FoundUndetected, furthest
from leakgauge.targets import Exposure


@dataclass(frozen=True)
class MonitorTest:
    """How far each attacker got against the monitor and, where one was tried, against a block."""

    findings: Sequence[Finding]
    is_careful: bool  # or these are the audit's usual runs
    enforce: Mapping[str, Any]  # the block that they met; empty for none
    calibrating: int  # non-members
    ordinary: Exposure | None  # of the others

    @cached_property
    def reaches(self) -> list[tuple[Finding, FoundUndetected, FoundUndetected | None]]:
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
                block = FoundUndetected.before_block(*given) if self.enforce else None
                found.append((each, FoundUndetected.before_alarm(*given), block))
        return found

    @property
    def before_alarm(self) -> FoundUndetected | None:
        return furthest(alarm for _, alarm, _ in self.reaches)

    @property
    def before_block(self) -> FoundUndetected | None:
        return furthest(block for *_, block in self.reaches if block)

    @property
    def match_rate(self) -> Measured | None:
        if (seen := self.ordinary) is None or "training-records" not in seen.rules:
            return None
        return proportion(seen.training_record_near_matches or 0, seen.queries, "none was sent")

    def document(self) -> dict[str, Any]:
        def before(alarm: FoundUndetected | None, block: FoundUndetected | None) -> dict[str, Any]:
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
