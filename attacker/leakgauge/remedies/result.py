"""All that `harden` found, for the page and for report.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leakgauge.audits.canaries import Guarantee
from leakgauge.comparisons.api import document
from leakgauge.comparisons.steps import Change, Step
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.comparisons.wording import amount
from leakgauge.remedies.estimates import UNCHANGED
from leakgauge.remedies.options import Option
from leakgauge.remedies.plan import HardenPlan
from leakgauge.remedies.search import Search
from leakgauge_models.training import Trainer

TOLERATED = (1, 10, 100, 1000)


@dataclass(frozen=True)
class HardenResult:
    plan: HardenPlan
    search: Search
    before: StoredAudit
    after: StoredAudit | None  # of the written model, if an option fitted
    model_file: str | None
    removed_model: bool  # an earlier one, which nothing replaces

    @cached_property
    def step(self) -> Step | None:
        return Step(self.before, self.after, every_class=True) if self.after else None

    @cached_property
    def shown(self) -> Option | None:
        """The chosen option, or else the nearest."""
        return self.search.chosen or self.search.nearest

    @property
    def trainer(self) -> Trainer:
        return self.plan.trainer.with_settings((self.shown or UNCHANGED).settings)

    @property
    def guarantee(self) -> Guarantee | None:
        stored = self.after and self.after.document["guarantee"]
        return Guarantee(**stored) if stored else None

    @property
    def accuracies(self) -> Sequence[Change]:
        return [each for each in self.step.accuracy if each.group is None] if self.step else []

    @property
    def past_limit(self) -> list[Change]:
        """The measures whose drop, in the final audit, is larger than the limit."""
        return [c for c in self.accuracies if -(c.change.value or 0) > self.search.limit + 1e-9]

    @property
    def failures(self) -> list[str]:
        """Why a pipeline should not take the model."""
        if self.after is None:
            return ["no option fits the limit on accuracy and leaks less"]
        limit = self.search.limit
        said = [
            f"{each.measure} fell by more than {amount(each.measure, limit)}"
            for each in self.past_limit
        ]
        if self.plan.privacy and not (self.shown and self.search.is_private(self.shown)):
            said.append(f"it was not trained to {self.plan.privacy}")
        said += [f"leakage rose: {each.measure}" for each in (self.step.rises if self.step else ())]
        if (checked := self.guarantee) and checked.violated:
            said.append(f"the claimed ε = {checked.claimed_epsilon:g} does not hold")
        return [*dict.fromkeys([*said, *(self.after.document["gate_failures"] or ())])]

    def worst_groups(self) -> tuple[Change, Change] | None:
        """The group with the largest share identified before, and that with the largest after."""
        if self.step is None or not (groups := self.step.leakage[2:]):
            return None
        return max(groups, key=lambda c: c.before.value or 0), max(
            groups, key=lambda c: c.after.value or 0
        )

    def quotas(self, audit: StoredAudit) -> dict[int, int | None]:
        """The most queries with which no run identified more than so many, if one ever did."""
        assert audit.outcomes is not None
        found_at = audit.outcomes.found_at
        return {n: int(found_at[n]) - 1 if n < len(found_at) else None for n in TOLERATED}

    def status(self, option: Option) -> str:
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

    def document(self) -> dict[str, Any]:
        search, worst = self.search, self.worst_groups()
        return {
            "max_accuracy_drop": search.limit,
            "model": self.model_file,
            "chosen": search.chosen and search.chosen.name,
            "nearest": self.shown.name if self.shown and not search.chosen else None,
            "settings": search.chosen and {**search.chosen.settings},
            "within_limit": self.step and not self.past_limit,
            "gate_failures": self.failures,
            "guarantee": self.guarantee and self.guarantee.model_dump(),
            "comparison": self.step and document(self.step),
            "worst_group": worst and {"before": worst[0].document(), "after": worst[1].document()},
            "quotas": {each.name: self.quotas(each) for each in (self.before, self.after) if each},
            "options": [
                {
                    "name": option.name,
                    "settings": {**option.settings},
                    "status": self.status(option),
                    "models": (own := search.estimates[option]).models,
                    "identified": own.identified,
                    "worst_group": own.worst_group,
                    "accuracies": own.accuracies,
                    "drops": {name: drop.value for name, drop in own.drops.items()},
                }
                for option in search.tried
            ],
            "missed_limit": {option.name: drops for option, drops in search.misses.items()},
            "not_trained": {option.name: reason for option, reason in search.failures.items()},
        }
