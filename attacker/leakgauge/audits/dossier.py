"""All that an audit found, for the page and for report.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leakgauge.audits.checks import Accuracy
from leakgauge.audits.confounding import Blind
from leakgauge.audits.groups import Group, by_group
from leakgauge.audits.records import Records
from leakgauge.audits.verdict import Verdict
from leakgauge.evaluation.bounds import precision_at
from leakgauge.evaluation.intervals import Measured
from leakgauge.quantities import percent
from leakgauge_models.errors import LeakgaugeError


@dataclass(frozen=True)
class Gate:
    """For a release pipeline."""

    share: float | None
    auc: float | None

    def failures(self, verdict: Verdict) -> list[str] | None:
        """None where no limit was set. Leakage that chance could explain fails nothing."""
        if self.share is None and self.auc is None:
            return None
        share, auc, failed = verdict.share_identified, verdict.widest.auc.value, []
        if self.share is not None and (share or 0) > self.share:
            failed.append(f"{share:.2%} of members were identified, above {percent(self.share)}")
        if self.auc is not None and verdict.leaks and (auc or 0) > self.auc:
            failed.append(f"the AUC is {auc:.3f}, above {self.auc:g}")
        return failed

    def require_decided(self, verdict: Verdict) -> None:
        if verdict.backwards:
            raise LeakgaugeError(
                "The non-members look more like training records than the members do, so this "
                "audit shows nothing. Check whether --members and --non-members are swapped."
            )
        if self.share is not None and verdict.share_identified is None:
            raise LeakgaugeError(
                "--fail-above cannot be judged, as no run could set a threshold. The report "
                "says why. Raise --fpr, or use --fail-above-auc."
            )


@dataclass(frozen=True)
class Dossier:
    model: str
    is_live: bool
    records: Records
    verdict: Verdict
    accuracy: Accuracy
    blind: Blind
    shared: int
    warnings: Sequence[str]
    references: str
    matched: bool
    left_out: Mapping[str, str]
    fpr: float
    prior: float
    by: str | None
    gate_failures: list[str] | None
    provenance: Mapping[str, Any]

    @property
    def members(self) -> int:
        return int(self.records.member.sum())

    @property
    def non_members(self) -> int:
        return len(self.records.member) - self.members

    @cached_property
    def precisions(self) -> dict[float, Measured]:
        run = self.verdict.shown
        priors = sorted({0.5, 0.1, 0.01, self.prior}, reverse=True)
        return {prior: precision_at(prior, run.tpr, run.fpr) for prior in priors}

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        data, member = self.records.candidates, self.records.member
        columns = {"class": np.array(data.classes, object)[data.y], "column": self.records.by}
        return {n: by_group(v, member, self.verdict) for n, v in columns.items() if v is not None}

    def document(self) -> dict[str, Any]:
        """With no record's id, so that it can be shared."""
        best, widest = self.verdict.best, self.verdict.widest
        runs = [run.finding.document() for run in self.verdict.runs]
        return {
            "leakage_detected": None if self.verdict.backwards else self.verdict.leaks,
            "confounded": self.blind.confounded,
            "gate_failures": self.gate_failures,
            "members": self.members,
            "non_members": self.non_members,
            "finding": best
            and {
                "run": best.finding.name,
                "queries": best.finding.run.cost.queries,
                "identified": best.found,
                "false_accusations": best.false,
                "tpr": best.tpr.model_dump(),
                "fpr": best.fpr.model_dump(),
            },
            "auc": {"run": widest.finding.name, **widest.auc.model_dump()},
            "epsilon": self.verdict.shown.epsilon,
            "precision": {percent(at): each.model_dump() for at, each in self.precisions.items()},
            "groups": {by: [g.model_dump() for g in each] for by, each in self.groups.items()},
            "checks": {
                "accuracy": self.accuracy.model_dump(exclude={"seconds_a_query"}),
                "records_in_both": self.shared,
                "no_model": self.blind.model_dump(),
                "warnings": [*self.warnings],
            },
            "references": {"made_by": self.references, "matched": self.matched},
            "not_run": {**self.left_out},
            "provenance": {**self.provenance},
            "runs": [{key: run[key] for key in run if key != "flagged_ids"} for run in runs],
        }
