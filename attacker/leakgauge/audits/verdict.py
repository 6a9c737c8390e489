"""An audit's runs, reduced to one finding. Rates are over all members and all non-members."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.audits.records import Records
from leakgauge.evaluation.intervals import TAIL, Measured, auc_with_interval
from leakgauge.results.best_run import RatedRun, best_run
from leakgauge.results.findings import Finding
from leakgauge_models.common import Array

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
