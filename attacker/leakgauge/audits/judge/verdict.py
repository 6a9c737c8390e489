"""An audit's runs, judged on all its persons or records at a threshold that holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu, norm

from leakgauge.audits.read.persons import Units
from leakgauge.audits.read.records import MIN_RECORDS, Records
from leakgauge.evaluation import gains
from leakgauge.evaluation.conformal import Identified
from leakgauge.evaluation.intervals import TAIL, Measured, auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge.results.findings import Finding
from leakgauge_models.common import Array

# The 5% chance of a false detection is split evenly: by flags, by AUC, and in some group.
LEVEL = 0.05 / 3
CALIBRATED = "calibrated"  # the name of the calibrated scorer's run
_BACKWARDS_LEVEL = 1e-4
# Files that are further apart than this AUC leave an attack too little to gain.
_TOO_FAR_APART = 0.9
# The control learns from four fifths of the records, so it may trail an attack by this much AUC.
_CONTROL_MAY_TRAIL = 0.02


@dataclass(frozen=True)
class Evidence:
    """What one run identified among some units, which are persons or else records."""

    name: str  # of the run
    attack: Identified
    control: Identified | None  # a classifier with no access to the model, if the files differ
    looks: int  # how many such tests are made, for a Bonferroni correction

    @classmethod
    def of(
        cls, name: str, scores: Array, member: Array, control: Array | None, aim: float, looks: int
    ) -> "Evidence":
        tail = TAIL / looks
        without_model = None if control is None else Identified(control, member, aim, tail)
        return cls(name, Identified(scores, member, aim, tail), without_model, looks)

    @property
    def is_calibrated(self) -> bool:
        """Whether it is the stronger attacker, who knows the membership of most other units."""
        return self.name == CALIBRATED

    @property
    def level(self) -> float:
        """The p-value below which a test of this run beats chance."""
        level = LEVEL / self.looks
        if not self.is_calibrated:
            return level
        # Its scores are not independent: of two units, each taught the fit that scores the other.
        # So a chance likeness between two members counts twice, which can double a test's variance.
        return float(norm.sf(math.sqrt(2) * norm.isf(level)))

    @cached_property
    def gain(self) -> Measured | None:
        return gains.share_gain(self.attack.tpr, self.control.tpr) if self.control else None

    @property
    def share(self) -> float:
        """The share identified that is the model's doing, which gates go by."""
        return self.attack.share - (self.control.share if self.control else 0)

    @property
    def measured(self) -> Measured:
        """That share, with the range that a sentence gives for it."""
        return self.gain or self.attack.tpr_at_threshold

    @property
    def excess(self) -> float:
        """That share, less what guessing would flag."""
        return self.share - (0 if self.control else self.attack.aim)

    @cached_property
    def beats_chance(self) -> bool:
        is_unlikely = self.attack.p_value < self.level
        return is_unlikely and (self.gain is None or (self.gain.low or 0) > 0)

    def document(self) -> dict[str, object]:
        return {
            "run": self.name,
            "aim": self.attack.aim,
            "identified": self.attack.found,
            "false_accusations": self.attack.false,
            "tpr": self.attack.tpr.model_dump(),
            "tpr_at_threshold": self.attack.tpr_at_threshold.model_dump(),
            "highest_fpr": self.attack.highest_fpr,
            "tpr_without_the_model": self.control.tpr.model_dump() if self.control else None,
            "gain": self.gain.model_dump() if self.gain else None,
        }


class Scored(NamedTuple):
    scores: Array
    member: Array


@dataclass(frozen=True)
class JudgedRun:
    """One run over all the units. One that it did not score is not flagged."""

    finding: Finding
    record_scores: Array  # [N], NaN where unscored
    decided_at: Array  # [units]: the run's query count when the unit's last reply came
    evidence: Evidence

    @property
    def scores(self) -> Array:
        return self.evidence.attack.scores

    @property
    def is_calibrated(self) -> bool:
        return self.evidence.is_calibrated

    @cached_property
    def scored(self) -> Scored:
        """The scores and the membership of the units that it scored."""
        return Scored(self.scores[self._known], self.evidence.attack.member[self._known])

    @cached_property
    def auc(self) -> Measured:
        return auc_with_interval(*self.scored, TAIL / self.evidence.looks)

    @cached_property
    def auc_gain(self) -> Measured | None:
        return self._gain_of(self.scored.scores) if self.evidence.control else None

    @property
    def found_at(self) -> Array:
        """The query number at which each member that it identified was decided, in order."""
        attack = self.evidence.attack
        return np.sort(self.decided_at[attack.flagged & attack.member])

    @cached_property
    def separates(self) -> bool:
        """Whether its AUC beats chance, and the control's too if there is one."""
        scores, member = self.scored
        if why_undefined(member) or not np.ptp(scores) > 0:
            return False
        chance = mannwhitneyu(scores[member], scores[~member], alternative="greater").pvalue
        gains_too = self.auc_gain is None or (self.auc_gain.low or 0) > _CONTROL_MAY_TRAIL
        return bool(chance < self.evidence.level) and gains_too

    @property
    def adds_to_control(self) -> bool:
        """Whether it and the control together beat the control alone."""
        scores, member = self.scored
        control = self.evidence.control
        if control is None or why_undefined(member):
            return False
        both = gains.combined([scores, control.scores[self._known]], member)
        return (self._gain_of(both).low or 0) > _CONTROL_MAY_TRAIL

    @property
    def is_backwards(self) -> bool:
        """Whether non-members clearly score higher than members."""
        if self.is_calibrated:
            return False  # its own fit has chosen which way its scores point
        highest = auc_with_interval(*self.scored, _BACKWARDS_LEVEL).high
        return highest is not None and highest < 0.5

    @property
    def _known(self) -> Array:
        return np.asarray(~np.isnan(self.scores))

    def _gain_of(self, scores: Array) -> Measured:
        assert self.evidence.control is not None
        control = self.evidence.control.scores[self._known]
        return gains.auc_gain(scores, control, self.scored.member, TAIL / self.evidence.looks)


@dataclass(frozen=True)
class Verdict:
    """All the runs, and which of them the audit goes by."""

    runs: Sequence[JudgedRun]
    units: Units
    control: Array | None  # [units]: scores with no access to the model, if the files differ

    @cached_property
    def best(self) -> JudgedRun | None:
        """Of the runs whose flags beat chance, the one that found most, and then the cheapest."""
        beating = (run for run in self.runs if run.evidence.beats_chance)
        return max(beating, key=_merit, default=None)

    @property
    def best_without_known_members(self) -> JudgedRun | None:
        """The same, without the calibrated scorer."""
        others = [run for run in self.runs if not run.is_calibrated]
        return Verdict(others, self.units, self.control).best

    @cached_property
    def widest(self) -> JudgedRun:
        """Of the runs that scored the most records, the one with the highest AUC."""
        return max(self.runs, key=lambda run: (len(run.finding.run.ids), run.auc.value or 0))

    @property
    def shown(self) -> JudgedRun:
        """The run whose figures the page gives."""
        return self.best or self.widest

    @property
    def is_partial(self) -> bool:
        """Whether no run scored every record. Its AUC is then of the top-ranked, and too high."""
        return bool(np.isnan(self.widest.record_scores).any())

    @property
    def scored_too_few(self) -> bool:
        member = self.widest.scored.member
        return self.is_partial and min(member.sum(), (~member).sum()) < MIN_RECORDS

    @property
    def leaks(self) -> bool:
        return self.best is not None or any(run.separates for run in self.runs)

    @cached_property
    def backwards(self) -> bool:
        """Whether there is no leakage, and non-members clearly score higher than members."""
        return not self.leaks and any(run.is_backwards for run in self.runs)

    @cached_property
    def control_auc(self) -> Measured | None:
        return None if self.control is None else auc_with_interval(self.control, self.units.member)

    @cached_property
    def drift_may_hide_leakage(self) -> bool:
        """Whether the lack of a gain over the control shows nothing."""
        if self.control_auc is None:
            return False
        is_too_far = (self.control_auc.value or 0) > _TOO_FAR_APART
        return is_too_far or any(run.adds_to_control for run in self.runs)


def judge(
    findings: Sequence[Finding], records: Records, aim: float, control: Array | None
) -> Verdict:
    """Puts each run's scores in the order of the records, and sets a threshold that holds `aim`."""
    units = records.units
    runs = []
    place = {name: row for row, name in enumerate(records.candidates.ids.tolist())}
    for finding in findings:
        rows = np.array([place[name] for name in finding.run.ids.tolist()], int)
        scores = np.full(len(place), np.nan)
        scores[rows] = finding.run.scores
        decided = np.zeros(len(place), int)
        decided[rows] = finding.run.decided_at
        evidence = Evidence.of(
            finding.name, units.mean(scores), units.member, control, aim, looks=len(findings)
        )
        runs.append(JudgedRun(finding, scores, units.highest(decided), evidence))
    return Verdict(runs, units, control)


def _merit(run: JudgedRun) -> tuple[int, int]:
    return run.evidence.attack.found, -run.finding.run.cost.queries
