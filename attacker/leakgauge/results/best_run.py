"""Which of several runs a report speaks of. Every report uses this one rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from leakgauge.evaluation.intervals import TAIL, Measured, empirical_epsilon, proportion
from leakgauge.results.findings import Finding

_SIGNIFICANCE = 0.05
_FAR_PAST = 2  # times the false-positive rate that was aimed at


@dataclass(frozen=True)
class RatedRun:
    """A run's flags as rates among some members and non-members.

    The best run is picked after the fact, so intervals and tests have a Bonferroni correction for
    the number of `runs`.
    """

    finding: Finding
    members: int
    non_members: int
    runs: int

    @property
    def found(self) -> int:
        flags = self.finding.flags
        return flags.members_found if flags else 0

    @property
    def false(self) -> int:
        flags = self.finding.flags
        return flags.false_positives if flags else 0

    @cached_property
    def tpr(self) -> Measured:
        return proportion(self.found, self.members, "", TAIL / self.runs)

    @cached_property
    def fpr(self) -> Measured:
        return proportion(self.false, self.non_members, "", TAIL / self.runs)

    @property
    def epsilon(self) -> float:
        return empirical_epsilon(self.tpr, self.fpr)

    def is_past_aim(self, times: float = 1) -> bool:
        """Whether its false-positive rate is surely above this many times its aim."""
        manifest = self.finding.manifest
        aimed = manifest.threshold.source != "given"
        return aimed and (self.fpr.low or 0) > times * manifest.settings.fpr

    @property
    def overshot(self) -> bool:
        """Whether it accused so freely that its flags are no count of members identified."""
        return self.is_past_aim(_FAR_PAST)

    @property
    def _level(self) -> float:
        """The level of each test. Every run has two: one of its flags, and one of its AUC."""
        return _SIGNIFICANCE / (2 * self.runs)

    @property
    def flags_beat_chance(self) -> bool:
        flags = self.finding.flags
        return flags is not None and flags.p_value < self._level

    @property
    def shows_leakage(self) -> bool:
        """Whether its flags or its AUC beat chance."""
        leakage = self.finding.leakage
        return self.flags_beat_chance or (leakage is not None and leakage.auc_p_value < self._level)

    @property
    def identifies(self) -> bool:
        return self.flags_beat_chance and not self.overshot


Rated = TypeVar("Rated", bound=RatedRun)


def best_run(runs: Sequence[Rated]) -> Rated | None:
    """The run that found most within its aim, and then the cheapest. Failing any, the highest ε."""

    def merit(run: Rated) -> tuple[int, int]:
        cost = run.finding.run.cost
        return run.found, -cost.queries - cost.reused_replies

    eligible = [run for run in runs if run.identifies]
    # Going by members found alone would favour whichever run accused most freely.
    best = max((run for run in eligible if not run.is_past_aim()), key=merit, default=None)
    return best or max(eligible, key=lambda run: run.epsilon, default=None)


def rated(findings: Sequence[Finding]) -> list[RatedRun]:
    """Rates each run among the records that it scored. Empty without the truth."""
    return [
        RatedRun(finding, finding.leakage.members, finding.leakage.non_members, len(findings))
        for finding in findings
        if finding.leakage is not None
    ]
