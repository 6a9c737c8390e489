"""All that an audit found, for the page and for report.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leakgauge.audits.checks.accuracy import Accuracy
from leakgauge.audits.checks.confounding import Confounding
from leakgauge.audits.checks.direct_calls import DirectAnswers
from leakgauge.audits.groups import Group, group_tables
from leakgauge.audits.plan import AuditPlan
from leakgauge.audits.verdict import Decision, JudgedRun, Verdict
from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import Measured, precision_at
from leakgauge.targets import Description
from leakgauge_models.runtimes import Remark


@dataclass(frozen=True)
class AuditResult:
    model: str
    plan: AuditPlan
    verdict: Verdict
    accuracy: Accuracy
    confounding: Confounding
    shared: int
    remarks: Sequence[Remark]
    direct: DirectAnswers | None  # None for a live endpoint, or a model that is not repeatable
    service: Description  # as the first run met it
    provenance: Mapping[str, Any]

    @property
    def members(self) -> int:
        return int(self.plan.records.member.sum())

    @property
    def non_members(self) -> int:
        return len(self.plan.records.member) - self.members

    @property
    def doubts(self) -> list[str]:
        return [remark.text for remark in self.remarks if remark.is_doubt]

    @property
    def leaks(self) -> bool | None:
        """Whether leakage was found, or None where the audit is inconclusive."""
        verdict = self.verdict
        if self.confounding.confounded or verdict.backwards or (self.doubts and not verdict.leaks):
            return None
        return verdict.leaks

    @property
    def best(self) -> JudgedRun | None:
        """The run of the finding. A confounded audit has none."""
        return self.verdict.best if self.leaks else None

    @cached_property
    def decision(self) -> Decision | None:
        return self.plan.settings.gate.decide(
            self.verdict, self.confounding.confounded, bool(self.doubts)
        )

    @property
    def policy(self) -> str | None:
        """The disclosure policy and limits that were tested. None for full scores, unlimited."""
        said, quota = self.service, self.service.quota_remaining
        steps = said.disclosure.changed(label_only=False)
        parts = [] if steps.is_full else [str(steps)]
        parts += ["labels only"] * (said.disclosure.label_only or "score" not in said.endpoints)
        parts += [] if said.rate is None else [f"a rate limit of {said.rate}"]
        parts += [] if quota is None else [f"a quota with {quota:,} queries left"]
        return "; ".join(parts) or None

    @cached_property
    def precisions(self) -> dict[float, Measured]:
        run = self.verdict.shown
        priors = sorted({0.5, 0.1, 0.01, self.plan.settings.prior}, reverse=True)
        if self.confounding.confounded:
            return dict.fromkeys(priors, Measured(reason="the result is confounded"))
        return {prior: precision_at(prior, run.tpr, run.fpr) for prior in priors}

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        data, member = self.plan.records.candidates, self.plan.records.member
        classes = np.array(data.classes, object)[data.y]
        return group_tables(classes, self.plan.records.by, member, self.verdict)

    def document(self) -> dict[str, Any]:
        """The figures for report.json. They have no record's id, so they can be shared."""
        best, widest = self.best, self.verdict.widest
        runs = [run.finding.document() for run in self.verdict.runs]
        return {
            "leakage_detected": self.leaks,
            "confounded": self.confounding.confounded,
            "gate_failures": None if self.decision is None else self.decision.failures,
            "policy": self.policy or "full scores",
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
            "epsilon": None if self.confounding.confounded else self.verdict.shown.epsilon,
            "precision": {percent(at): each.model_dump() for at, each in self.precisions.items()},
            "groups": {by: [g.model_dump() for g in each] for by, each in self.groups.items()},
            "checks": {
                "accuracy": self.accuracy.model_dump(
                    exclude={"seconds_a_query", "is_poor", "is_repeatable"}
                ),
                "records_in_both": self.shared,
                "no_model": self.confounding.model_dump(),
                "warnings": [remark.text for remark in self.remarks],
                "records_left_out": self.plan.records.left_out + self.plan.records.copies,
                "direct_call": self.direct
                and {"records": len(self.direct.sample), "explained": self.direct.explained},
            },
            "references": {"made_by": self.plan.references, "matched": self.plan.matched},
            "not_run": {**self.plan.left_out},
            "provenance": {**self.provenance},
            "runs": [{key: run[key] for key in run if key != "flagged_ids"} for run in runs],
        }
