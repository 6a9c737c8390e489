"""Whether an audit passes the limits of a release pipeline."""

from dataclasses import dataclass
from typing import NamedTuple

from leakgauge.audits.verdict import Verdict
from leakgauge.common.quantities import percent
from leakgauge.reports.page import Report
from leakgauge_models.common import LeakgaugeError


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
