"""Audits in order of age, each compared with the one before it, and the gate on rises."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.obstacles import Obstacle, obstacles
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.reports.report import NOT_JUDGED


@dataclass(frozen=True)
class AuditSeries:
    audits: Sequence[StoredAudit]
    comparisons: Sequence[Comparison]
    has_gate: bool
    rises: list[str]  # a sentence for each figure of leakage that rose by more than chance
    obstacle: Obstacle | None  # why a rise may be hidden, where none was found

    @classmethod
    def of(cls, audits: Sequence[StoredAudit], has_gate: bool) -> Self:
        comparisons = [Comparison(old, new, len(audits) - 1) for old, new in pairwise(audits)]
        rises = [wording.sentence(rise) for pair in comparisons for rise in pair.rises]
        first_obstacle = None
        if not rises:
            every_obstacle = (obstacle for pair in comparisons for obstacle in obstacles(pair))
            first_obstacle = next(every_obstacle, None)
        return cls(audits, comparisons, has_gate, rises, first_obstacle)

    @property
    def latest(self) -> StoredAudit:
        return self.audits[-1]

    @property
    def last_step(self) -> Comparison:
        return self.comparisons[-1]

    def may_name(self, by: str, name: str) -> bool:
        """Whether a group may be named, which it may not if any audit found it too small."""
        return not any(audit.pools(by, name) for audit in self.audits)

    @property
    def may_quote_latest(self) -> bool:
        """Whether the latest audit's own words may be repeated, since they can name any group."""
        groups = self.latest.figures.groups
        return all(self.may_name(by, group.name) for by in groups for group in groups[by])

    @property
    def leakage_rose(self) -> bool | None:
        return None if self.obstacle else bool(self.rises)

    @property
    def gate_failures(self) -> list[str] | None:
        """Why the gate is not passed. It is empty for a pass, and None where there is no gate."""
        if not self.has_gate:
            return None
        return [NOT_JUDGED + self.obstacle.reason] if self.obstacle else self.rises

    def document(self) -> dict[str, object]:
        """The figures for report.json."""
        return {
            "audits": [
                {"name": audit.name, "provenance": audit.figures.provenance}
                for audit in self.audits
            ],
            "steps": [comparison_document(comparison) for comparison in self.comparisons],
            "leakage_rose": self.leakage_rose,
            "gate_failures": self.gate_failures,
        }


def comparison_document(comparison: Comparison) -> dict[str, object]:
    return {
        "before": comparison.before.name,
        "after": comparison.after.name,
        "paired": comparison.paired,
        "leakage": [change.document() for change in comparison.leakage],
        "accuracy": [change.document() for change in comparison.accuracy],
        "weakness_accepted": comparison.after.is_accepted_as_weak,
        "cautions": wording.cautions(comparison),
    }
