"""All that an audit measured and checked, and the figures that follow from that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from leakgauge.audits.check import causes
from leakgauge.audits.check.accuracy import Accuracy
from leakgauge.audits.check.agreement import Agreement
from leakgauge.audits.check.confounding import Confounding
from leakgauge.audits.check.deployed_fit import DeployedFit
from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.check.likeness import Likeness
from leakgauge.audits.check.overlap import overlap_doubt
from leakgauge.audits.check.predictions import Predictions
from leakgauge.audits.check.texts import TextChecks
from leakgauge.audits.judge.access_levels import AccessLevel, access_levels, read_only_replies
from leakgauge.audits.judge.audited_references import AuditedReferences
from leakgauge.audits.judge.bounds import UpperBound, upper_bound
from leakgauge.audits.judge.class_weights import without_class_weights
from leakgauge.audits.judge.group_titles import class_title, title_by_value
from leakgauge.audits.judge.groups import Group, group_tables, true_groups
from leakgauge.audits.judge.guarantee import Guarantee, delta_of
from leakgauge.audits.judge.monitor_test import MonitorTest
from leakgauge.audits.judge.recitation import Recitation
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
from leakgauge.targets.generations import gives_reply_scores, only_generates
from leakgauge_models.common import Array
from leakgauge_models.runtimes import Remark
from leakgauge_models.training import CloneTrainer


class Rates(NamedTuple):
    tpr: Measured
    fpr: Measured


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
    shared: int  # how many non-members are exact copies of a member
    remarks: Sequence[Remark]
    direct: DirectAnswers | None  # None for a live endpoint, or a model that is not repeatable
    service: Description  # as the first run met it
    settings: Mapping[str, Any]  # of the model's training, where it records them
    is_network: bool
    provenance: Mapping[str, Any]
    predictions: Predictions
    guesses: Guesses | None  # about canaries
    texts: TextChecks | None = None
    likeness: Likeness | None = None  # to references that were made with no recipe
    deployed_fit: DeployedFit | None = None  # in an audit of the recipe
    recitation: Recitation | None = None  # of a language model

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
        if self.recitation is not None:
            doubts += self.recitation.doubts
            # References show how well a model should know the records that it never saw.
            if self.agreement is None:
                doubts += self.recitation.non_member_doubts
        if self.agreement is None or not self.is_at_odds_with_references:
            return doubts
        data, spec = self.setup.records.candidates, self.service.spec
        cause = causes.likely_cause(self.agreement, data, spec, self.takes_columns_by_position)
        return [f"{causes.difference(self.agreement)} {cause}", *doubts]

    @property
    def is_swapped(self) -> bool:
        """Whether the non-members look more like training records than the members do."""
        return self.verdict.backwards

    @cached_property
    def leaks(self) -> bool | None:
        """Whether a method found leakage of membership, or None where that is inconclusive."""
        if self.is_swapped:
            return None
        if self.verdict.leaks or self.leaking_groups or self.unnamed_groups:
            return True
        may_be_hidden = self.verdict.drift_may_hide_leakage or self.verdict.scored_too_few
        return None if self.doubts or may_be_hidden else False

    @property
    def recites(self) -> bool:
        """Whether the model gives out training text, which counts whatever the methods found."""
        return self.recitation is not None and self.recitation.is_detected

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
        """The most that could have been identified, in a conclusive audit that found nobody."""
        if self.best or self.leaks is None or self.doubts:
            return None
        return upper_bound(self.verdict)

    @cached_property
    def at_attackers_thresholds(self) -> list[RatedRun]:
        """The runs at the attacker's own thresholds, over all the records."""
        member, runs = self.setup.records.member, self.verdict.runs
        members = int(member.sum())
        non_members = len(member) - members
        return [
            RatedRun(run.finding, members, non_members, len(runs))
            for run in runs
            if run.finding.flags
        ]

    @cached_property
    def attackers_best(self) -> RatedRun | None:
        """The best run at its own threshold, where its flags can be put down to the model."""
        if not self.leaks or self.verdict.control is not None:
            return None
        return best_run(self.at_attackers_thresholds)

    @property
    def policy(self) -> str | None:
        """The disclosure policy and limits that were tested. None for full scores, unlimited."""
        service = self.service
        parts = []
        on_scores = service.disclosure.changed(label_only=False)
        if not on_scores.is_full:
            parts.append(str(on_scores))
        if only_generates(service):
            scores = "with their tokens' scores" if gives_reply_scores(service) else "as text"
            parts.append(f"only generated replies, {scores}")
        elif service.disclosure.label_only or "score" not in service.endpoints:
            parts.append("labels only")
        if service.rate is not None:
            parts.append(f"a rate limit of {service.rate}")
        if service.quota_remaining is not None:
            parts.append(f"a quota with {service.quota_remaining:,} queries left")
        if (rate := service.token_rate) is not None:
            parts.append(f"a rate limit of {rate.queries:,} tokens in {rate.seconds:,} s")
        if service.token_quota_remaining is not None:
            parts.append(f"a quota with {service.token_quota_remaining:,} tokens left")
        return "; ".join(parts) or None

    @cached_property
    def access_levels(self) -> dict[str, AccessLevel]:
        """What a language model gives away at each level of access. Other models have none."""
        return access_levels(self.verdict, self.service)

    @property
    def read_only_replies(self) -> bool:
        """Whether the verdict rests on generated replies alone."""
        return read_only_replies(self.verdict.runs)

    @cached_property
    def rates(self) -> Rates:
        """The rates at the shown run's threshold, which is taken as it stands."""
        attack = self.verdict.shown.evidence.attack
        return Rates(
            proportion(attack.found, attack.members, "", attack.tail),
            proportion(attack.false, attack.non_members, "", attack.tail),
        )

    @property
    def epsilon(self) -> float | None:
        """The least ε of differential privacy that the rates leave possible."""
        return None if self.confounding.confounded else empirical_epsilon(*self.rates)

    @cached_property
    def guarantee(self) -> Guarantee | None:
        """The claim of differential privacy beside what was measured, if there is either."""
        claim = self.setup.claim
        if claim is None and self.guesses is None:
            return None
        # A claim is for one record, and holds against an attacker with no clue but the model.
        is_fair = not (self.confounding.confounded or self.units.are_persons)
        records_bound = empirical_epsilon(*self.rates, delta_of(claim)) if is_fair else None
        return Guarantee.of(claim, self.setup.canaries, self.guesses, records_bound)

    @cached_property
    def precisions(self) -> dict[float, Measured]:
        """How often a flag is right, by the share of members among those who are tested."""
        priors = sorted({0.5, 0.1, 0.01, self.setup.options.prior}, reverse=True)
        if self.confounding.confounded:
            return dict.fromkeys(priors, Measured(reason="the result is confounded"))
        return {prior: precision_at(prior, *self.rates) for prior in priors}

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        """The table of groups by "class", and that by "column" if --by was given."""
        return group_tables(self._labels, self.setup.records.by, self.verdict)

    @cached_property
    def unnamed_groups(self) -> list[UnnamedGroup]:
        """The true groups that leak, of those that the tables pool."""
        if self.is_swapped:
            return []
        unpooled = true_groups(self._labels, self.setup.records.by, self.units)
        return leaking_unnamed_groups(unpooled, self.groups, self.verdict)

    @property
    def overall_share(self) -> float:
        """The share of all members that was identified."""
        return self.best.evidence.share if self.best else 0

    @property
    def worst_named_share(self) -> float:
        worst = self.worst_group
        return worst.share if worst else 0

    @cached_property
    def _labels(self) -> Array:
        return self.service.spec.task.groups(self.setup.records.candidates)

    @property
    def judged_groups(self) -> list[Group]:
        """The groups that have enough non-members to be judged against their own."""
        return [group for table in self.groups.values() for group in table if group.evidence]

    @property
    def leaking_groups(self) -> list[Group]:
        return [] if self.is_swapped else [group for group in self.judged_groups if group.leaks]

    @property
    def worst_group(self) -> Group | None:
        """Of the groups that beat chance, the one with the largest share identified."""
        return max(self.leaking_groups, key=lambda group: group.share, default=None)

    def stands_out(self, group: Group) -> bool:
        """Whether a larger share of it was identified than of all members."""
        return group.best is not None and group.share > self.overall_share

    def title_of(self, group: Group, shorten: Callable[[str], str] | None = None) -> str:
        """Names a group for a sentence. `shorten` replaces the usual cut of a long name."""
        task, options = self.service.spec.task, self.setup.options
        shorten = shorten or partial(shortened, among=self._names_beside(group))
        if group.by == "column":
            assert options.by is not None and self.setup.records.by is not None
            return title_by_value(group, options.by, self.setup.records.by, shorten)
        if task.scores_classes:
            return class_title(group, shorten(self._plain_name(group)))
        attribute = task.words.group_noun
        if task.predicts_numbers:
            attribute = options.data.table.label or attribute
        return title_by_value(group, attribute, self._labels, shorten)

    def short_name(self, group: Group) -> str:
        """Names a group for a table."""
        return shortened(self._plain_name(group), self._names_beside(group))

    def _plain_name(self, group: Group) -> str:
        if group.by == "class":
            return self.setup.options.about.class_name(group.name)
        return group.name

    def _names_beside(self, group: Group) -> list[str]:
        return [self._plain_name(other) for other in self.groups[group.by]]
