"""An audit's runs, reduced to one finding. Rates are over all members and all non-members."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.audits.records import Records
from leakgauge.evaluation.bounds import empirical_epsilon
from leakgauge.evaluation.intervals import TAIL, Measured, auc_with_interval, proportion
from leakgauge.reports.headline import is_far_past, shows_leakage
from leakgauge.results.findings import Finding
from leakgauge_models.common import Array

_BACKWARDS_LEVEL = 1e-4


@dataclass(frozen=True)
class JudgedRun:
    """One run, spread over all the records. One that it did not score is not flagged."""

    finding: Finding
    scores: Array  # [N], NaN where unscored
    flagged: Array  # [N]
    found: int
    false: int
    tpr: Measured
    fpr: Measured
    auc: Measured
    overshot: bool  # it accused far more non-members than it aimed to

    @property
    def epsilon(self) -> float:
        return empirical_epsilon(self.tpr, self.fpr)


@dataclass(frozen=True)
class Verdict:
    leaks: bool
    best: JudgedRun | None  # the run of the finding, if any flagged more members than chance would
    widest: JudgedRun  # of the runs that scored the most records, the one with the highest AUC
    flagging: Sequence[JudgedRun]  # those that beat chance at their own threshold, near their aim
    runs: Sequence[JudgedRun]
    backwards: bool  # no leakage, and non-members clearly score higher than members

    @property
    def shown(self) -> JudgedRun:
        return self.best or self.widest

    @property
    def flagged(self) -> Array:
        """[N]. A run far past its aim singles out nobody."""
        return self.shown.flagged & (not self.shown.overshot)

    @property
    def overshooting(self) -> list[JudgedRun]:
        return [run for run in self.runs if run.overshot]

    @property
    def share_identified(self) -> float:
        return self.best.tpr.value or 0.0 if self.best else 0.0


def judge(findings: Sequence[Finding], records: Records, asked_fpr: float) -> Verdict:
    runs = [_judged(finding, records, asked_fpr, TAIL / len(findings)) for finding in findings]
    signs = [shows_leakage(finding, len(findings)) for finding in findings]
    flagging = [run for run, (by_flags, _) in zip(runs, signs, strict=True) if by_flags]
    flagging = [run for run in flagging if not run.overshot]
    # Going by members found alone would favour whichever run accused most freely.
    careful = [run for run in flagging if (run.fpr.low or 0) <= asked_fpr]
    best = max(careful, key=lambda run: (run.found, -run.finding.run.cost.queries), default=None)
    best = best or max(flagging, key=lambda run: run.epsilon, default=None)
    widest = max(runs, key=lambda run: (len(run.finding.run.ids), run.auc.value or 0))
    leaks = any(map(any, signs))
    backwards = not leaks and any(_is_backwards(run, records.member) for run in runs)
    return Verdict(leaks, best, widest, flagging, runs, backwards)


def _is_backwards(run: JudgedRun, member: Array) -> bool:
    scored = ~np.isnan(run.scores)
    highest = auc_with_interval(run.scores[scored], member[scored], _BACKWARDS_LEVEL).high
    return highest is not None and highest < 0.5


def _judged(finding: Finding, records: Records, asked_fpr: float, tail: float) -> JudgedRun:
    """`tail` shares the 5% among the runs, since the finding is picked after the fact."""
    run, member = finding.run, records.member
    place = {name: row for row, name in enumerate(records.candidates.ids.tolist())}
    rows = np.array([place[name] for name in run.ids.tolist()], int)
    scores, flagged = np.full(len(member), np.nan), np.zeros(len(member), bool)
    scores[rows], flagged[rows] = run.scores, False if run.flagged is None else run.flagged
    found, false = int((flagged & member).sum()), int((flagged & ~member).sum())
    fpr = proportion(false, int((~member).sum()), "", tail)
    return JudgedRun(
        finding,
        scores,
        flagged,
        found,
        false,
        tpr=proportion(found, int(member.sum()), "", tail),
        fpr=fpr,
        auc=auc_with_interval(run.scores, member[rows], tail),
        overshot=is_far_past(fpr, asked_fpr),
    )
