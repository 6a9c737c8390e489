"""An audit's runs, reduced to one finding over all records, and judged by a release gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leakgauge.audits.records import Records
from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import TAIL, Measured, auc_with_interval
from leakgauge.reports.page import Report
from leakgauge.results.best_run import RatedRun, best_run
from leakgauge.results.findings import Finding
from leakgauge_models.common import Array, LeakgaugeError

_BACKWARDS_LEVEL = 1e-4


@dataclass(frozen=True)
class JudgedRun(RatedRun):
    """One run, spread over all the records. One that it did not score is not flagged."""

    scores: Array  # [N], NaN where unscored
    flagged: Array  # [N]
    auc: Measured


@dataclass(frozen=True)
class Verdict:
    leaks: bool
    best: JudgedRun | None  # the run of the finding, if any flagged more members than chance would
    widest: JudgedRun  # of the runs that scored the most records, the one with the highest AUC
    runs: Sequence[JudgedRun]
    backwards: bool  # no leakage, and non-members clearly score higher than members

    @property
    def shown(self) -> JudgedRun:
        return self.best or self.widest

    @property
    def flagged(self) -> Array:
        """Whom the shown run flags, [N]. A run far past its aim singles out nobody."""
        return self.shown.flagged & (not self.shown.overshot)

    @property
    def overshooting(self) -> list[JudgedRun]:
        return [run for run in self.runs if run.overshot]

    @property
    def share_identified(self) -> float:
        return self.best.tpr.value or 0.0 if self.best else 0.0


def judge(findings: Sequence[Finding], records: Records) -> Verdict:
    runs = [_judged(finding, records, len(findings)) for finding in findings]
    widest = max(runs, key=lambda run: (len(run.finding.run.ids), run.auc.value or 0))
    leaks = any(run.shows_leakage for run in runs)
    backwards = not leaks and any(_is_backwards(run, records.member) for run in runs)
    return Verdict(leaks, best_run(runs), widest, runs, backwards)


def _is_backwards(run: JudgedRun, member: Array) -> bool:
    scored = ~np.isnan(run.scores)
    highest = auc_with_interval(run.scores[scored], member[scored], _BACKWARDS_LEVEL).high
    return highest is not None and highest < 0.5


def _judged(finding: Finding, records: Records, runs: int) -> JudgedRun:
    run, member = finding.run, records.member
    place = {name: row for row, name in enumerate(records.candidates.ids.tolist())}
    rows = np.array([place[name] for name in run.ids.tolist()], int)
    scores, flagged = np.full(len(member), np.nan), np.zeros(len(member), bool)
    scores[rows], flagged[rows] = run.scores, False if run.flagged is None else run.flagged
    auc = auc_with_interval(run.scores, member[rows], TAIL / runs)
    return JudgedRun(finding, int(member.sum()), int((~member).sum()), runs, scores, flagged, auc)


class Inconclusive(LeakgaugeError):
    """The report was written, and cannot answer what was asked of it."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class Decision(NamedTuple):
    exceeded: list[str]
    undecided: str | None = None  # why the gate can be neither passed nor failed

    @property
    def failures(self) -> list[str]:
        """The reasons why the gate is not passed. Empty only for a pass."""
        return [f"not judged: {self.undecided}"] if self.undecided else self.exceeded


@dataclass(frozen=True)
class Gate:
    share: float | None
    auc: float | None

    def decide(self, verdict: Verdict, confounded: bool, in_doubt: bool) -> Decision | None:
        """Judges the limits, or gives None if none was set. Chance leakage fails nothing."""
        # A doubt can only have hidden leakage, so it stops a pass and not a failure.
        if self.share is None and self.auc is None:
            return None
        if confounded:
            return Decision([], "the result is confounded by a difference between the two files")
        if verdict.backwards:
            return Decision([], "the two files may be swapped")
        if exceeded := self._exceeded(verdict):
            return Decision(exceeded)
        if in_doubt:
            return Decision([], "the model may have been misread, which would hide leakage")
        return Decision([], self._unmeasured(verdict))

    def _exceeded(self, verdict: Verdict) -> list[str]:
        share, auc, failed = verdict.share_identified, verdict.widest.auc.value, []
        if self.share is not None and share > self.share:
            failed.append(f"{share:.2%} of members were identified, above {percent(self.share)}")
        if self.auc is not None and verdict.leaks and (auc or 0) > self.auc:
            failed.append(f"the AUC is {auc:.3f}, above {self.auc:g}")
        return failed

    def _unmeasured(self, verdict: Verdict) -> str | None:
        if self.share is None:
            return None
        if all(run.finding.run.flagged is None for run in verdict.runs):
            return "no run could set a threshold. Raise --fpr, or use --fail-above-auc"
        leads = [(run.tpr.value or 0) - (run.fpr.value or 0) for run in verdict.overshooting]
        if verdict.leaks and leads and (verdict.best is None or max(leads) > self.share):
            return (
                "runs went far past their aim for false accusations, so the share identified is "
                "not known. Make references more like the model, or use --fail-above-auc"
            )
        return None
