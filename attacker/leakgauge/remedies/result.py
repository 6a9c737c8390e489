"""All that `harden` found."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from leakgauge.audits.judge.class_weights import without_class_weights
from leakgauge.audits.judge.groups import SMALLEST_GROUP
from leakgauge.audits.judge.guarantee import Guarantee
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.common.names import shortened
from leakgauge.comparisons.wording import amount, measure_name
from leakgauge.evaluation.rounding import Rounding
from leakgauge.remedies.before_and_after import NO_OPTION, BeforeAndAfter
from leakgauge.remedies.canary_findings import CanaryFindings
from leakgauge.remedies.costs import Cost, costs_of
from leakgauge.remedies.cut_off import ChangedDecisions, CutOff
from leakgauge.remedies.instructions import Instructions, code_for
from leakgauge.remedies.mean_scores import MeanScore, moved_away
from leakgauge.remedies.measurable import Gap, gaps_of
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.plan import HardenGoal, HardenPlan
from leakgauge.remedies.rare_values import columns_listed
from leakgauge.remedies.search import RemedySearch
from leakgauge.reports.report import NOT_JUDGED
from leakgauge_models.tasks import Task
from leakgauge_models.tasks.traits import LOWER_IS_BETTER
from leakgauge_models.training import Trainer


@dataclass(frozen=True)
class HardenResult(BeforeAndAfter):
    plan: HardenPlan
    goal: HardenGoal
    search: RemedySearch
    canaries: CanaryFindings
    replaced_private_model: bool  # whether an earlier one with a guarantee made way for this one

    @property
    def setup(self) -> AuditSetup:
        return self.plan.audit.setup

    @cached_property
    def shown(self) -> Option | None:
        """The chosen option, or else the nearest."""
        return self.search.chosen or self.search.nearest

    @property
    def model_types(self) -> tuple[str | None, str | None]:
        """The type of the owner's model and that of the written one, where they are known."""
        setup = self.setup
        new = self.after.figures.model_type if self.after else None
        return (setup.deployed or setup).source.model_type, new

    @property
    def trainer(self) -> Trainer:
        return (self.shown or UNCHANGED).applied_to(self.plan.trainer)

    @cached_property
    def instructions(self) -> Instructions | None:
        """The instructions as they may be shared. retraining.json has them in full."""
        return code_for(self.trainer, self.shown.settings, self.shareable) if self.shown else None

    @cached_property
    def small_classes(self) -> set[str]:
        """The classes that the first audit gave no line of their own."""
        assert self.before.outcomes is not None
        named = {group.name for group in self.before.figures.groups["class"]}
        return set(self.before.outcomes.classes) - named

    def shareable(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the settings without any that would show how small a class is."""
        return without_class_weights(settings) if self.small_classes else dict(settings)

    def class_name(self, name: str) -> str:
        """Names a class for the engineer: in the owner's words, and cut short if it is long."""
        plain = self.about.class_name
        return shortened(plain(name), map(plain, self.task.spec.classes))

    @property
    def rounding(self) -> Rounding:
        """How the figures of quality are rounded where they are shared. Limits take exact ones."""
        return Rounding(any(audit.has_pooled_class for audit in self.audits))

    @property
    def is_cut_short(self) -> bool:
        """Whether an attacker with more queries than the audits had might find more."""
        return self.is_partial or self.setup.options.budget.is_set

    @property
    def task(self) -> Task:
        return self.setup.description.spec.task

    @property
    def limits(self) -> dict[str, float]:
        """The most that may be lost of each measure that is held."""
        return self.goal.limits.of(self.task)

    @cached_property
    def gaps(self) -> dict[str, Gap]:
        """The measures that the answers of the owner's model do not show."""
        return gaps_of(self.setup)

    @property
    def estimated_measures(self) -> list[str]:
        """The measures that the search has for each option, with the main one first."""
        estimated = self.search.estimates[UNCHANGED].accuracies
        return [name for name in estimated if name not in self.goal.limits.lacking]

    @property
    def canaries_stay_exposed(self) -> bool:
        """Whether the new training exposes canaries far more than the new model does members."""
        if self.comparison is None:
            return False
        return self.canaries.stay_exposed(self.comparison.share.after.value or 0)

    @cached_property
    def columns_listed(self) -> list[str]:
        """The columns whose rare values can be read in the new model's file."""
        if self.after is None or self.model_file is None:
            return []
        records = self.setup.records
        members = records.candidates.take(records.deployed_member)
        return columns_listed(self.after.folder.parent / self.model_file, members)

    @property
    def guarantee(self) -> Guarantee | None:
        return None if self.after is None else self.after.guarantee

    @cached_property
    def costs(self) -> list[Cost]:
        """How each measure of quality changed. It is empty if no model was written."""
        return costs_of(self.comparison, self.limits) if self.comparison else []

    @property
    def past_limit(self) -> list[Cost]:
        """The measures whose drop, in the final audit, is larger than their limit."""
        return [cost for cost in self.costs if cost.is_kept is False]

    @property
    def unmeasured(self) -> list[Cost]:
        """The measures that were to be held, and that could not be taken of both models."""
        asked = self.goal.limits.asked_of(self.task)
        return [cost for cost in self.costs if cost.measure in asked and cost.drop is None]

    @cached_property
    def lost(self) -> list[str]:
        """The measures that were to be held, and that only the owner's model has."""
        assert self.before.outcomes is not None
        had, _ = self.before.outcomes.qualities(self.task)
        return [cost.measure for cost in self.unmeasured if cost.measure in had]

    @cached_property
    def moved_scores(self) -> list[MeanScore]:
        """The classes whose mean probability has clearly moved away from their true share."""
        if self.after is None:
            return []
        assert self.before.outcomes is not None and self.after.outcomes is not None
        return moved_away(self.before.outcomes, self.after.outcomes)

    @cached_property
    def decisions(self) -> ChangedDecisions | None:
        """What changes at --cut-off, if that was given and a model was written."""
        return self._changed_at(self.goal.cut_off) if self.goal.cut_off else None

    @cached_property
    def decisions_of_other_class(self) -> ChangedDecisions | None:
        """The same for the first of two classes, if the owner did not say which she meant."""
        cut_off = self.goal.cut_off
        if cut_off is None or not cut_off.is_class_assumed:
            return None
        return self._changed_at(replace(cut_off, class_name=self.task.spec.classes[0]))

    def _changed_at(self, cut_off: CutOff) -> ChangedDecisions | None:
        if self.after is None:
            return None
        assert self.before.outcomes is not None and self.after.outcomes is not None
        return ChangedDecisions.between(self.before.outcomes, self.after.outcomes, cut_off)

    @property
    def are_decisions_private(self) -> bool:
        """Whether their figures are of a few records, or would show how small a class is."""
        if self.decisions is None:
            return False
        is_small = self.decisions.cut_off.class_name in self.small_classes
        return is_small or self.decisions.records < SMALLEST_GROUP

    @property
    def _undecided(self) -> list[str]:
        return super()._undecided + [
            f"{NOT_JUDGED}{measure_name(cost.measure)} could not be measured"
            for cost in self.unmeasured
            if cost.measure in self.goal.limits.demanded and cost.measure not in self.lost
        ]

    @property
    def shortfalls(self) -> list[str]:
        if self.comparison is None:
            return [NO_OPTION]
        found = [_missed(cost) for cost in self.past_limit]
        found += [f"it gives no scores with which to hold {measure_name(m)}" for m in self.lost]
        if self.plan.privacy and not (self.shown and self.shown.is_private):
            found.append(f"it was not trained to {self.plan.privacy}")
        found += self._rises
        guarantee = self.guarantee
        if guarantee is not None and guarantee.violated:
            found.append(f"the claimed ε = {guarantee.claimed_epsilon:g} does not hold")
        return list(dict.fromkeys(found + self.failed_gates))

    def status(self, option: Option) -> str:
        """Says in a few words what the search made of an option."""
        search = self.search
        if option is UNCHANGED:
            return "as it is"
        if option is search.chosen:
            return "chosen"
        if not search.fits(option):
            return "past the limit"
        if not search.helps(option):
            return "leaks no less"
        return "fits" if search.fits_well(option) else "near the limit"


def _missed(cost: Cost) -> str:
    assert cost.limit is not None
    moved = "rose" if cost.measure in LOWER_IS_BETTER else "fell"
    return f"{measure_name(cost.measure)} {moved} by more than {amount(cost.measure, cost.limit)}"
