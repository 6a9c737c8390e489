"""All that an audit found, for the page and for report.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leakgauge.audits.bounds import UpperBound, upper_bound
from leakgauge.audits.canaries import Guarantee, delta_of
from leakgauge.audits.careful import Standoff
from leakgauge.audits.checks.accuracy import Accuracy
from leakgauge.audits.checks.confounding import Confounding
from leakgauge.audits.checks.direct_calls import DirectAnswers
from leakgauge.audits.checks.texts import TextChecks
from leakgauge.audits.gate import Decision
from leakgauge.audits.groups import Group, group_tables
from leakgauge.audits.outcomes import Outcomes
from leakgauge.audits.persons import Units
from leakgauge.audits.plan import AuditPlan
from leakgauge.audits.severity import severity_of
from leakgauge.audits.verdict import JudgedRun, Verdict
from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import Measured, empirical_epsilon, precision_at, proportion
from leakgauge.evaluation.one_run import Guesses
from leakgauge.results.best_run import RatedRun, best_run
from leakgauge.targets import Description
from leakgauge_models.common import Array
from leakgauge_models.runtimes import Remark
from leakgauge_models.tasks import task_of


@dataclass(frozen=True)
class AuditResult:
    model: str
    plan: AuditPlan
    verdict: Verdict
    standoff: Standoff
    accuracy: Accuracy
    confounding: Confounding
    shared: int
    remarks: Sequence[Remark]
    direct: DirectAnswers | None  # None for a live endpoint, or a model that is not repeatable
    service: Description  # as the first run met it
    settings: Mapping[str, Any]  # of the model's training, where it records them
    is_network: bool
    provenance: Mapping[str, Any]
    errors: Array  # [N]: of the non-members whose answer is known, and else NaN
    guesses: Guesses | None  # about canaries
    texts: TextChecks | None = None

    @property
    def units(self) -> Units:
        return self.verdict.units

    @property
    def members(self) -> int:
        return int(self.units.member.sum())

    @property
    def non_members(self) -> int:
        return len(self.units.member) - self.members

    @property
    def doubts(self) -> list[str]:
        return [remark.text for remark in self.remarks if remark.is_doubt]

    @property
    def is_swapped(self) -> bool:
        return self.verdict.backwards

    @cached_property
    def leaks(self) -> bool | None:
        """Whether leakage was found, or None where the audit is inconclusive."""
        if self.is_swapped:
            return None
        if self.verdict.leaks or self.leaking_groups:
            return True
        may_be_hidden = self.verdict.drift_may_hide_leakage or self.verdict.scored_too_few
        return None if self.doubts or may_be_hidden else False

    @property
    def best(self) -> JudgedRun | None:
        """The run of the finding."""
        return self.verdict.best

    @property
    def flagged(self) -> Array:
        """Whom the finding flags, [units]."""
        return self.verdict.shown.evidence.attack.flagged & (self.best is not None)

    @cached_property
    def bound(self) -> UpperBound | None:
        """For an audit that is conclusive, and identified nobody."""
        return None if self.best or self.leaks is None else upper_bound(self.verdict)

    @cached_property
    def rehearsed(self) -> list[RatedRun]:
        """The runs at the attacker's own thresholds, over all the records."""
        member, runs = self.plan.records.member, self.verdict.runs
        sizes = int(member.sum()), int((~member).sum()), len(runs)
        return [RatedRun(run.finding, *sizes) for run in runs if run.finding.flags]

    @cached_property
    def attackers_best(self) -> RatedRun | None:
        return best_run(self.rehearsed) if self.leaks and self.verdict.control is None else None

    @cached_property
    def decision(self) -> Decision | None:
        return self.plan.settings.gate.decide(self)

    @property
    def policy(self) -> str | None:
        """The disclosure policy and limits that were tested. None for full scores, unlimited."""
        said, quota = self.service, self.service.quota_remaining
        steps = said.disclosure.changed(label_only=False)
        parts = [] if steps.is_full else [str(steps)]
        parts += ["labels only"] * (said.disclosure.label_only or "score" not in said.endpoints)
        parts += [] if said.rate is None else [f"a rate limit of {said.rate}"]
        parts += [] if quota is None else [f"a quota with {quota:,} queries left"]
        if (rate := said.token_rate) is not None:
            parts.append(f"a rate limit of {rate.queries:,} tokens in {rate.seconds:,} s")
        if (tokens := said.token_quota_remaining) is not None:
            parts.append(f"a quota with {tokens:,} tokens left")
        return "; ".join(parts) or None

    @cached_property
    def rates(self) -> tuple[Measured, Measured]:
        """The true and the false positive rate of the shown run's threshold, as it stands."""
        own = self.verdict.shown.evidence.attack
        counts = (own.found, own.members), (own.false, own.non_members)
        tpr, fpr = (proportion(hits, total, "", own.tail) for hits, total in counts)
        return tpr, fpr

    @property
    def epsilon(self) -> float | None:
        return None if self.confounding.confounded else empirical_epsilon(*self.rates)

    @cached_property
    def guarantee(self) -> Guarantee | None:
        if not ((claim := self.plan.claim) or self.guesses):
            return None
        # A claim is for one record, and holds against an attacker with no clue but the model.
        is_fair = not (self.confounding.confounded or self.units.are_persons)
        own = empirical_epsilon(*self.rates, delta_of(claim)) if is_fair else None
        return Guarantee.of(claim, self.plan.canaries, self.guesses, own)

    @cached_property
    def precisions(self) -> dict[float, Measured]:
        priors = sorted({0.5, 0.1, 0.01, self.plan.settings.prior}, reverse=True)
        if self.confounding.confounded:
            return dict.fromkeys(priors, Measured(reason="the result is confounded"))
        return {prior: precision_at(prior, *self.rates) for prior in priors}

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        labels = task_of(self.service.spec).groups(self.plan.records.candidates)
        return group_tables(labels, self.plan.records.by, self.verdict)

    @property
    def judged_groups(self) -> list[Group]:
        return [group for each in self.groups.values() for group in each if group.evidence]

    @property
    def leaking_groups(self) -> list[Group]:
        return [] if self.is_swapped else [group for group in self.judged_groups if group.leaks]

    @property
    def worst_group(self) -> Group | None:
        """Of the groups that beat chance, the one with the largest share identified."""
        return max(self.leaking_groups, key=lambda g: g.best.share if g.best else 0, default=None)

    def stands_out(self, group: Group) -> bool:
        """Whether a larger share of it was identified than of all members."""
        overall = self.best.evidence.share if self.best else 0
        return group.best is not None and group.best.share > overall

    def title_of(self, group: Group) -> str:
        """Names a group for a sentence."""
        kind = task_of(self.service.spec).group_noun
        kind = kind if group.by == "class" else self.plan.settings.by or ""
        return (
            f"the pool of small groups by {kind}" if group.is_pooled else f"{kind} “{group.name}”"
        )

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self)

    def _accuracies(self) -> dict[str, Any]:
        """On the non-members. Only the classes that have a line in `groups` have one here."""
        overall, classes = self.outcomes.accuracies(np.arange(len(self.units.member)))
        shown = {group.name for group in self.groups["class"]}
        return {
            "overall": {name: each.measured().model_dump() for name, each in overall.items()},
            "classes": {n: c.measured().model_dump() for n, c in classes.items() if n in shown},
        }

    def document(self) -> dict[str, Any]:
        """The figures for report.json. They have no record's id, so they can be shared."""
        best, widest, worst = self.best, self.verdict.widest, self.worst_group
        plan, records, own = self.plan, self.plan.records, self.attackers_best
        runs = [run.finding.document() for run in self.verdict.runs]
        return {
            "leakage_detected": self.leaks,
            "confounded": self.confounding.confounded,
            "gate_failures": None if self.decision is None else self.decision.failures,
            "policy": self.policy or "full scores",
            "severity": severity_of(self),
            "task": task_of(self.service.spec).name,
            "unit": self.units.noun,
            "members": self.members,
            "non_members": self.non_members,
            "finding": best
            and {
                **best.evidence.document(),
                "queries": best.finding.run.cost.queries,
                "tokens": best.finding.run.cost.tokens,
                "money": best.finding.money,
                "fpr": self.rates[1].model_dump(),
            },
            "attacker_threshold": own
            and {
                "run": own.finding.name,
                "queries": own.finding.run.cost.queries,
                "identified": own.found,
                "false_accusations": own.false,
                "tpr": own.tpr.model_dump(),
                "fpr": own.fpr.model_dump(),
            },
            "careful_attacker": self.standoff.document(),
            "upper_bound": self.bound and self.bound.model_dump(),
            "worst_group": worst
            and {
                "by": worst.by,
                "groups_looked_at": len(self.judged_groups),
                **worst.document(self.flagged),
            },
            "auc": {
                "run": widest.finding.name,
                **widest.auc.model_dump(),
                "without_the_model": (blind := self.verdict.control_auc) and blind.model_dump(),
                "gain": widest.auc_gain and widest.auc_gain.model_dump(),
            },
            "epsilon": self.epsilon,
            "aim": widest.evidence.attack.asked,
            "doubts": self.doubts,
            "share_scored": float(np.mean(~np.isnan(widest.record_scores))),
            "guarantee": self.guarantee and self.guarantee.model_dump(),
            "accuracy": self._accuracies(),
            "precision": {percent(at): each.model_dump() for at, each in self.precisions.items()},
            "groups": {
                by: [group.document(self.flagged) for group in each]
                for by, each in self.groups.items()
            },
            "checks": {
                "accuracy": self.accuracy.model_dump(
                    exclude={"seconds_a_query", "is_poor", "is_repeatable"}
                ),
                "records_in_both": self.shared,
                "texts": self.texts and self.texts.model_dump(),
                "no_model": self.confounding.model_dump(),
                "warnings": [remark.text for remark in self.remarks],
                "persons_in_both": records.persons_in_both if self.units.are_persons else None,
                "records_left_out": records.left_out + records.copies + records.rows_of_those,
                "direct_call": self.direct
                and {"records": len(self.direct.sample), "explained": self.direct.explained},
            },
            "references": {
                "made_by": plan.references,
                "matched": plan.matched,
                "count": plan.count,
                "share": (plan.share or 0.5) if plan.trainer else None,
                "assumed": plan.trainer.assumptions if plan.trainer else [],
            },
            "not_run": {**self.plan.left_out},
            "provenance": {**self.provenance},
            "runs": [{key: run[key] for key in run if key != "flagged_ids"} for run in runs],
        }
