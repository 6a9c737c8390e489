"""What an option's trial models show of its leakage and its cost, with a curve and without."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.remedies.limits import Limits, is_past
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.trial_leakage import TrialLeakage
from leakgauge.remedies.trial_quality import Drop, HeldOut, TrialQuality
from leakgauge.remedies.trials import Trials
from leakgauge_models.common import Array
from leakgauge_models.tasks import Task
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.tasks.traits import BALANCED, BRIER

# A model that learns less of single records names a rare class less often. A tilt restores that.
_TILTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65)
_RARE = 0.7  # a class is rare below this much of an even share
# An option that only just fits would miss the limit in about half of the final audits.
_MARGIN = 1.5  # standard errors, and at most half of the limit
_TINY = 1e-4  # stands in for a limit or a standard error of 0, so that ratios can be taken


@dataclass(frozen=True)
class OptionEstimate:
    """What to expect of one option. `limits` are the most that each measure may get worse by."""

    models: int  # the trial models that it rests on
    identified: float  # the share of members
    worst_group: float  # the share identified there
    accuracies: dict[str, float]  # each measure of quality, to expect on the non-members
    drops: dict[str, Drop]
    by_rare_values: float = 0.0  # the part of both shares that no setting changes

    def fits(self, limits: Mapping[str, float]) -> bool:
        """Whether it should keep every limit."""
        return not any(is_past(drop.value, limit) for drop, limit in self._held(limits))

    def fits_well(self, limits: Mapping[str, float]) -> bool:
        """Whether it should do so with room to spare."""
        return not any(
            is_past(drop.value + min(_MARGIN * drop.deviation, limit / 2), limit)
            for drop, limit in self._held(limits)
        )

    def strain(self, limits: Mapping[str, float]) -> float:
        """The largest share of any limit that it uses."""
        shares = (drop.value / max(limit, _TINY) for drop, limit in self._held(limits))
        return max(shares, default=0.0)

    def chance_to_miss(self, limits: Mapping[str, float]) -> float:
        """The chance that its model will be past some limit, if measures were independent."""
        # Both this estimate and the final check have a sampling error.
        room = [
            (limit - drop.value) / (2**0.5 * max(drop.deviation, _TINY))
            for drop, limit in self._held(limits)
        ]
        return float(1 - np.prod(ndtr(room)))

    def at_least(self, drops: Mapping[str, float]) -> Self:
        """The estimate with each drop raised to the given one, where that is larger."""
        raised = {
            name: Drop(max(drop.value, drops.get(name, drop.value)), drop.deviation)
            for name, drop in self.drops.items()
        }
        return replace(self, drops=raised)

    def _held(self, limits: Mapping[str, float]) -> Iterator[tuple[Drop, float]]:
        return ((drop, limits[name]) for name, drop in self.drops.items() if name in limits)


class Assessor:
    """Estimates each option from its trial models."""

    def __init__(
        self,
        trials: Trials,
        audited: AuditOutcomes,
        aim: float,
        task: Task,
        limits: Limits,
        by_rare_values: float = 0.0,
    ) -> None:
        """`audited` and `task` are those of the owner's model, and `aim` a false-positive rate.

        `by_rare_values` is the share of its members that their rare values gave away.
        """
        self._by_rare_values = by_rare_values
        self.trials = trials
        self.aim = aim
        self.limits = limits.of(task)
        self._leakage = TrialLeakage(trials, audited, aim, task)
        self._quality = TrialQuality(trials, audited, task, limits.lacking)
        self._gives_probabilities = BRIER in task.measures and BRIER not in limits.lacking

    def variants(self, option: Option, count: int) -> dict[Option, OptionEstimate]:
        """Estimates an option from `count` models: as it is, and then with each curve.

        A curve keeps the order of the scores, so it is taken to leave the leakage as it is.
        """
        identified, worst_group = self._leakage.identified(option, count)
        # The trials' attack sends records as they are, and so does not find these members.
        rare = self._by_rare_values if option.keeps_rare_values else 0.0
        identified += rare * (1 - identified)
        worst_group += rare * (1 - worst_group)
        predictions = self._quality.on_members(option, count)
        calibrated = [replace(option, curve=curve) for curve in self._curves(option, predictions)]
        estimates = {}
        for variant in [option, *calibrated]:
            drops = self._quality.drops(self._quality.through(variant.curve, predictions), count)
            expected = self._quality.expected(drops, count)
            estimates[variant] = OptionEstimate(
                count, identified, worst_group, expected, drops, rare
            )
        return estimates

    def drops_on_non_members(self, variant: Option, count: int) -> dict[str, float]:
        """Gives what its trial models lose on the records of the final check."""
        predictions = self._quality.on_non_members(replace(variant, curve=None), count)
        return self._quality.drops_on_non_members(self._quality.through(variant.curve, predictions))

    def with_drops(self, estimate: OptionEstimate, drops: Mapping[str, float]) -> OptionEstimate:
        """Gives the estimate with drops of at least these."""
        raised = estimate.at_least(drops)
        return replace(raised, accuracies=self._quality.expected(raised.drops, raised.models))

    def _curves(self, option: Option, predictions: HeldOut) -> list[Curve]:
        """Fits the curves that an option may have, from the least tilted to the most."""
        trainer = option.applied_to(self.trials.trainer)
        floor = trainer.calibration_floor
        # A curve is fitted to the members without noise, so it would break a guarantee.
        if option is UNCHANGED or floor is None or trainer.adds_noise:
            return []
        if not self._gives_probabilities:
            return []
        tilts = [0.0]
        if BALANCED in self.limits and has_rare_class(self.trials.candidates.y):
            tilts += _TILTS
        return [self._quality.curve(predictions, floor, tilt) for tilt in tilts]


def has_rare_class(labels: Array) -> bool:
    """Whether some class has far less than an even share of these labels."""
    _, counts = np.unique(labels, return_counts=True)
    return bool(counts.min() < _RARE * counts.mean())
