"""All that `harden` found, for the page and for report.json."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leakgauge.audits.judge.class_weights import without_class_weights
from leakgauge.audits.judge.guarantee import Guarantee
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FigureChange
from leakgauge.comparisons.obstacles import Obstacle
from leakgauge.comparisons.series import comparison_document
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.comparisons.wording import amount, title
from leakgauge.remedies.estimates import UNCHANGED
from leakgauge.remedies.folder import RETRAINING_FILE
from leakgauge.remedies.instructions import Instructions, code_for
from leakgauge.remedies.options import Option
from leakgauge.remedies.plan import HardenPlan
from leakgauge.remedies.search import RemedySearch
from leakgauge_models.common.storage import FORMAT
from leakgauge_models.training import Trainer

TOLERATED = (1, 10, 100, 1000)
_NOT_JUDGED = "not judged: "


@dataclass(frozen=True)
class HardenResult:
    plan: HardenPlan
    search: RemedySearch
    before: StoredAudit
    after: StoredAudit | None  # of the written model, if an option fitted
    model_file: str | None
    removed_model: bool  # an earlier one, which nothing replaces

    @cached_property
    def comparison(self) -> Comparison | None:
        return Comparison(self.before, self.after) if self.after else None

    @cached_property
    def shown(self) -> Option | None:
        """The chosen option, or else the nearest."""
        return self.search.chosen or self.search.nearest

    @property
    def trainer(self) -> Trainer:
        return self.plan.trainer.with_settings((self.shown or UNCHANGED).settings)

    @cached_property
    def instructions(self) -> Instructions | None:
        """Those that may be shared. `private_document` has them in full."""
        return code_for(self.trainer, self.shown.settings, self._shareable) if self.shown else None

    @cached_property
    def _has_small_class(self) -> bool:
        """Whether the first audit gave some class no line of its own."""
        assert self.before.outcomes is not None
        named = {group.name for group in self.before.figures.groups["class"]}
        return not named.issuperset(self.before.outcomes.classes)

    def _shareable(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return without_class_weights(settings) if self._has_small_class else {**settings}

    @property
    def severities(self) -> tuple[str | None, str | None]:
        """Before, and after if a model was written."""
        return self.before.figures.severity, self.after.figures.severity if self.after else None

    @property
    def weakness_accepted(self) -> bool:
        return bool(self.after and self.after.weaknesses and self.after.figures.weakness_accepted)

    @property
    def obstacle(self) -> Obstacle | None:
        """Why the new model's audit cannot vouch for it, whether or not a gate was set."""
        if self.after is None:
            return None
        figures, mend = self.after.figures, "Mend that, and run harden again."
        if figures.doubts:
            remedy = f"{' '.join(figures.doubts)} {mend}"
            return Obstacle("the new model may have been misread in its audit", remedy)
        if figures.leakage_detected is None:
            remedy = f"The top of after/index.html says why. {mend}"
            return Obstacle("the new model's audit is inconclusive", remedy)
        if self.after.weaknesses and not figures.weakness_accepted:
            remedy = f"{' '.join(self.after.weaknesses)} To accept that, give --accept-weak."
            return Obstacle("the new model's audit is weak", remedy)
        return None

    @property
    def guarantee(self) -> Guarantee | None:
        stored = self.after and self.after.document["guarantee"]
        return Guarantee(**stored) if stored else None

    @property
    def accuracies(self) -> Sequence[FigureChange]:
        return (
            [each for each in self.comparison.accuracy if each.group is None]
            if self.comparison
            else []
        )

    @property
    def past_limit(self) -> list[FigureChange]:
        """The measures whose drop, in the final audit, is larger than the limit."""
        return [c for c in self.accuracies if -(c.change.value or 0) > self.search.limit + 1e-9]

    @property
    def failures(self) -> list[str]:
        """Why a pipeline should not take the model."""
        if self.obstacle:
            return [*self.shortfalls, f"{_NOT_JUDGED}{self.obstacle.reason}"]
        return [*self.shortfalls, *(each for each in self._of_gates if _is_not_judged(each))]

    @property
    def shortfalls(self) -> list[str]:
        """The failures that were shown, as against what could not be judged."""
        if self.after is None:
            return ["no option fits the limit on accuracy and leaks less"]
        limit = self.search.limit
        found = [
            f"{each.measure} fell by more than {amount(each.measure, limit)}"
            for each in self.past_limit
        ]
        if self.plan.privacy and not (self.shown and self.search.is_private(self.shown)):
            found.append(f"it was not trained to {self.plan.privacy}")
        found += [
            f"leakage rose: {title(each)}"
            for each in (self.comparison.rises if self.comparison else ())
        ]
        if (checked := self.guarantee) and checked.violated:
            found.append(f"the claimed ε = {checked.claimed_epsilon:g} does not hold")
        found += [each for each in self._of_gates if not _is_not_judged(each)]
        return [*dict.fromkeys(found)]

    @property
    def _of_gates(self) -> list[str]:
        return [*(self.after.document["gate_failures"] or ())] if self.after else []

    def worst_groups(self) -> tuple[FigureChange, FigureChange] | None:
        """Each audit's worst named group. Where none beat chance, that with the largest share."""
        if self.comparison is None or not (groups := self.comparison.leakage[2:]):
            return None
        old, new = self.comparison.worst_groups
        return (
            old or max(groups, key=lambda each: each.before.value or 0),
            new or max(groups, key=lambda each: each.after.value or 0),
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
        """The figures for report.json. As in an audit's, none is of a small group."""
        search, worst = self.search, self.worst_groups()
        written = self.instructions if search.chosen else None
        return {
            "severity": dict(zip(("before", "after"), self.severities, strict=True)),
            "weakness_accepted": self.weakness_accepted,
            "max_accuracy_drop": search.limit,
            "model": self.model_file,
            "chosen": search.chosen and search.chosen.name,
            "nearest": self.shown.name if self.shown and not search.chosen else None,
            "settings": written and _as_json(written.settings),
            "code": written and written.code,
            "within_limit": self.comparison and not self.past_limit,
            "gate_failures": self.failures,
            "guarantee": self.guarantee and self.guarantee.model_dump(),
            "comparison": self.comparison and comparison_document(self.comparison),
            "worst_group": worst and {"before": worst[0].document(), "after": worst[1].document()},
            "unnamed_group_is_worst": {
                each.name: each.figures.unnamed_group_is_worst
                for each in (self.before, self.after)
                if each
            },
            "quotas": {each.name: self.quotas(each) for each in (self.before, self.after) if each},
            "options": [
                {
                    "name": option.name,
                    "settings": _as_json(self._shareable(option.settings)),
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
            "not_trained": {each.name: f"See {RETRAINING_FILE}." for each in search.failures},
        }

    def private_document(self) -> dict[str, Any]:
        """The settings in full, and why options failed: a library's error may quote a record."""
        whole = code_for(self.trainer, self.shown.settings) if self.shown else None
        return {
            "format": FORMAT,
            "option": self.shown and self.shown.name,
            "settings": whole and _as_json(whole.settings),
            "code": whole and whole.code,
            "not_trained": {option.name: why for option, why in self.search.failures.items()},
        }


def _is_not_judged(failure: str) -> bool:
    return failure.startswith(_NOT_JUDGED)


def _as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _storable(value) for key, value in settings.items()}


def _storable(setting: Any) -> Any:
    """The setting, or its repr where JSON cannot hold it, as for an estimator from a search."""
    try:
        json.dumps(setting, allow_nan=False)
    except (TypeError, ValueError):
        return repr(setting)
    return setting
