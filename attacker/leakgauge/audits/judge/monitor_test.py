"""How far attackers got against the monitor and the block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from leakgauge.evaluation.intervals import Measured, proportion
from leakgauge.results.findings import Finding
from leakgauge.results.undetected import FoundUndetected, furthest
from leakgauge.targets import Exposure


class Attempt(NamedTuple):
    """One run that the monitor watched, and what it had found by the time that it was noticed."""

    finding: Finding
    before_alarm: FoundUndetected
    before_block: FoundUndetected | None  # None where no block was on

    @property
    def matched_queries(self) -> int | None:
        """How many of its queries the monitor took for training records."""
        exposure = self.finding.run.exposure
        return exposure.training_record_near_matches if exposure else None

    def document(self) -> dict[str, Any]:
        return {
            "run": self.finding.name,
            **self.finding.manifest.settings.tactics,
            "matched_queries": self.matched_queries,
            **_found_before(self.before_alarm, self.before_block),
        }


@dataclass(frozen=True)
class MonitorTest:
    """How far each attacker got against the monitor and, where one was tried, against a block."""

    findings: Sequence[Finding]
    is_careful: bool  # whether they tried to avoid the monitor, or are the audit's usual runs
    enforce: Mapping[str, Any]  # the settings of the block that they met; empty for none
    calibrating: int  # how many non-members showed the monitor what ordinary queries are like
    ordinary: Exposure | None  # of the other non-members, sent as an honest client's queries

    @cached_property
    def attempts(self) -> list[Attempt]:
        """The runs that have a threshold, and that some alarm rule watched."""
        attempts = []
        for finding in self.findings:
            name, run, member = finding.name, finding.run, finding.member
            is_watched = run.exposure is not None and bool(run.exposure.rules)
            if member is None or finding.flags is None or not is_watched:
                continue
            alarm = FoundUndetected.before_alarm(name, run, member)
            block = FoundUndetected.before_block(name, run, member) if self.enforce else None
            attempts.append(Attempt(finding, alarm, block))
        return attempts

    @property
    def before_alarm(self) -> FoundUndetected | None:
        """What the best attacker found before the first alarm."""
        return furthest(attempt.before_alarm for attempt in self.attempts)

    @property
    def before_block(self) -> FoundUndetected | None:
        """What the best attacker found before it was blocked."""
        return furthest(attempt.before_block for attempt in self.attempts if attempt.before_block)

    @property
    def crafted(self) -> Attempt | None:
        """The attempt whose disguise was crafted to evade the monitor, if one could be made."""
        for attempt in self.attempts:
            if attempt.finding.manifest.settings.steps.crafted:
                return attempt
        return None

    @property
    def match_rate(self) -> Measured | None:
        """The share of an honest client's queries that the monitor took for training records."""
        ordinary = self.ordinary
        if ordinary is None or "training-records" not in ordinary.rules:
            return None
        matches = ordinary.training_record_near_matches or 0
        return proportion(matches, ordinary.queries, "none was sent")

    def document(self) -> dict[str, Any]:
        ordinary, match_rate = self.ordinary, self.match_rate
        return {
            **_found_before(self.before_alarm, self.before_block),
            "enforce": dict(self.enforce),
            "calibrating_non_members": self.calibrating,
            "ordinary_queries": ordinary.queries if ordinary else None,
            "ordinary_match_rate": match_rate.model_dump() if match_rate else None,
            "ordinary_alarms": [alarm.rule for alarm in ordinary.alarms] if ordinary else None,
            "crafted": self.crafted.document() if self.crafted else None,
            "attackers": [attempt.document() for attempt in self.attempts],
        }


def _found_before(alarm: FoundUndetected | None, block: FoundUndetected | None) -> dict[str, Any]:
    return {
        "before_alarm": alarm.document() if alarm else None,
        "before_block": block.document() if block else None,
    }
