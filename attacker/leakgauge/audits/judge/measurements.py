"""All that an audit measured and checked, and the figures that follow from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from leakgauge.audits.check import causes
from leakgauge.audits.check.accuracy import Accuracy
from leakgauge.audits.check.agreement import Agreement
from leakgauge.audits.check.confounding import Confounding
from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.check.overlap import overlap_doubt
from leakgauge.audits.check.texts import TextChecks
from leakgauge.audits.judge.audited_references import AuditedReferences
from leakgauge.audits.judge.bounds import UpperBound, upper_bound
from leakgauge.audits.judge.class_weights import without_class_weights
from leakgauge.audits.judge.groups import Group, group_tables, true_groups
from leakgauge.audits.judge.guarantee import Guarantee, delta_of
from leakgauge.audits.judge.monitor_test import MonitorTest
from leakgauge.audits.judge.unnamed_groups import UnnamedGroup, leaking_unnamed_groups
from leakgauge.audits.judge.verdict import JudgedRun, Verdict
from leakgauge.audits.plan.runs import AuditPlan
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.read.persons import Units
from leakgauge.common.names import shortened
from leakgauge.evaluation.intervals import Measured, empirical_epsilon, precision_at, proportion
from leakgauge.evaluation.one_run import Guesses
from leakgauge.results.best_run import RatedRun, best_run
from leakgauge.targets import Description
from leakgauge_models.common import Array
from leakgauge_models.runtimes import Remark
from leakgauge_models.training import CloneTrainer


@dataclass(frozen=True)
class Measurements:
    """What severity, weaknesses and the release gate are judged from."""

    model: str
    setup: AuditSetup
    plan: AuditPlan
    verdict: Verdict
    monitor_test: MonitorTest
    accuracy: Accuracy
    agreement: Agreement | None  # with references, where those should be like the model
    audited_references: AuditedReferences | None
    takes_columns_by_position: bool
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
    def references(self) -> str:
        """How the references were made, without any weights on classes that `harden` gave them."""
        trainer = self.setup.references.trainer
        if not isinstance(trainer, CloneTrainer):
            return str(self.setup.references)
        shown = replace(trainer, changes=without_class_weights(trainer.changes))
        return f"{self.setup.references.count} references {shown}"

    @cached_property
    def is_at_odds_with_references(self) -> bool:
        """Whether the model differs from its references by more than their recipe explains."""
        if self.agreement is None or self.is_swapped:
            return False
        # A guessed recipe excuses a small difference, but not enough to say that nothing leaks.
        if self.setup.references.knows_recipe or not self.verdict.leaks:
            return self.agreement.disagrees
        return self.agreement.disagrees_far

    @cached_property
    def doubts(self) -> list[str]:
        """What may have hidden leakage."""
        doubts = [remark.text for remark in self.remarks if remark.is_doubt]
        if overlap := overlap_doubt(self.setup.records, self.shared, self.setup.options.fpr):
            doubts.append(overlap)
        if self.agreement is None or not self.is_at_odds_with_references:
            return doubts
        data, spec = self.setup.records.candidates, self.service.spec
        cause = causes.likely_cause(self.agreement, data, spec, self.takes_columns_by_position)
        return [f"{causes.difference(self.agreement)} {cause}", *doubts]

    @property
    def is_swapped(self) -> bool:
        return self.verdict.backwards

    @cached_property
    def leaks(self) -> bool | None:
        """Whether leakage was found, or None where the audit is inconclusive."""
        if self.is_swapped:
            return None
        if self.verdict.leaks or self.leaking_groups or self.unnamed_groups:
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
        if self.best or self.leaks is None or self.doubts:
            return None
        return upper_bound(self.verdict)

    @cached_property
    def rehearsed(self) -> list[RatedRun]:
        """The runs at the attacker's own thresholds, over all the records."""
        member, runs = self.setup.records.member, self.verdict.runs
        sizes = int(member.sum()), int((~member).sum()), len(runs)
        return [RatedRun(run.finding, *sizes) for run in runs if run.finding.flags]

    @cached_property
    def attackers_best(self) -> RatedRun | None:
        return best_run(self.rehearsed) if self.leaks and self.verdict.control is None else None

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
        if not ((claim := self.setup.claim) or self.guesses):
            return None
        # A claim is for one record, and holds against an attacker with no clue but the model.
        is_fair = not (self.confounding.confounded or self.units.are_persons)
        own = empirical_epsilon(*self.rates, delta_of(claim)) if is_fair else None
        return Guarantee.of(claim, self.setup.canaries, self.guesses, own)

    @cached_property
    def precisions(self) -> dict[float, Measured]:
        priors = sorted({0.5, 0.1, 0.01, self.setup.options.prior}, reverse=True)
        if self.confounding.confounded:
            return dict.fromkeys(priors, Measured(reason="the result is confounded"))
        return {prior: precision_at(prior, *self.rates) for prior in priors}

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        return group_tables(self._labels, self.setup.records.by, self.verdict)

    @cached_property
    def unnamed_groups(self) -> list[UnnamedGroup]:
        """The true groups that leak, of those that the tables pool."""
        if self.is_swapped:
            return []
        true = true_groups(self._labels, self.setup.records.by, self.units)
        return leaking_unnamed_groups(true, self.groups, self.verdict)

    @property
    def overall_share(self) -> float:
        """The share of all members that was identified."""
        return self.best.evidence.share if self.best else 0

    @property
    def worst_named_share(self) -> float:
        worst = self.worst_group
        return worst.best.share if worst and worst.best else 0

    @cached_property
    def _labels(self) -> Array:
        return self.service.spec.task.groups(self.setup.records.candidates)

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
        return group.best is not None and group.best.share > self.overall_share

    def title_of(self, group: Group) -> str:
        """Names a group for a sentence."""
        kind = self.service.spec.task.group_noun
        kind = kind if group.by == "class" else self.setup.options.by or ""
        if group.is_pooled:
            return f"the pool of small groups by {kind}"
        return f"{kind} “{self.short_name(group)}”"

    def short_name(self, group: Group) -> str:
        return shortened(group.name, [each.name for each in self.groups[group.by]])
