"""Climbs each ladder of remedies until an option keeps the limits, and picks the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from leakgauge.references.workers import RunTasks
from leakgauge.remedies.estimates import Assessor, OptionEstimate
from leakgauge.remedies.options import UNCHANGED, Ladder, Option
from leakgauge.remedies.variants import best_variant
from leakgauge_models.common import LeakgaugeError, say

FINALISTS = 3
# An option near a limit may well miss it, so it must leak this many times less to be preferred.
_PRICE_OF_TIGHTNESS = 1.5
# More trial models would not make up for leaking this many times what the best option does.
_OUT_OF_REACH = 1.5
# Trials cannot tell apart shares that are this close, so other things decide between them.
_SAME_LEAKAGE = 0.005


def model_counts(round_size: int) -> tuple[int, int]:
    """The trial models that every option gets, and those that a finalist gets."""
    return max(4, round_size + 1), round_size * max(2, 8 // round_size)


@dataclass
class RemedySearch:
    """The options that have been tried so far, and the choice among them.

    A *rung* is an option as its ladder has it. Trial models are trained for rungs. Each rung then
    stands in the choice as its best *variant*, which is itself or itself with a calibration curve.
    """

    assessor: Assessor
    ladders: Sequence[Ladder]
    progress: bool
    # The options whose real model was past a limit, with what it lost.
    misses: dict[Option, dict[str, float]] = field(default_factory=dict)
    estimates: dict[Option, OptionEstimate] = field(default_factory=dict, init=False)  # of variants
    _variants: dict[Option, Option] = field(default_factory=dict, init=False)  # by rung

    def run(self, run_tasks: RunTasks) -> None:
        """Tries the ladders' options on a few models each, and then the finalists on more."""
        few, many = model_counts(self.assessor.trials.design.round_size)
        self._try({UNCHANGED: many}, run_tasks)
        while True:
            if rungs := self._next_rungs():
                self._try(dict.fromkeys(rungs, few), run_tasks)
                tried = len(self.estimates) + len(self.failures) - 1
                say(f"Tried {tried} options.", self.progress)
            elif unsure := [rung for rung in self._finalists() if self._models_of(rung) < many]:
                self._try(dict.fromkeys(unsure, many), run_tasks)
            else:
                return

    def _try(self, counts: Mapping[Option, int], run_tasks: RunTasks) -> None:
        """Trains so many trial models of each rung, and estimates it afresh from them."""
        self.assessor.trials.train(counts, run_tasks)
        if UNCHANGED in self.failures:
            raise LeakgaugeError(self.failures[UNCHANGED])
        for rung, count in counts.items():
            if rung in self._variants:
                del self.estimates[self._variants.pop(rung)]
            if rung not in self.failures:
                self._estimate(rung, count)

    def _estimate(self, rung: Option, count: int) -> None:
        variants = self.assessor.variants(rung, count)
        if self.misses and rung is not UNCHANGED:
            variants = {
                variant: self.assessor.with_drops(estimate, self._after_misses(variant, count))
                for variant, estimate in variants.items()
            }
        best = best_variant(variants, self.limits)
        self._variants[rung] = best
        self.estimates[best] = variants[best]

    def _after_misses(self, variant: Option, count: int) -> dict[str, float]:
        """Gives the drops to expect in the final check, now that a model has failed it.

        Much of a miss is the luck of the non-members, which trial models show for each option.
        The rest is the luck of that one model, which would come back with another curve.
        """
        drops = self.assessor.drops_on_non_members(variant, count)
        for missed, real in self.misses.items():
            if missed.trains_like(variant):
                foreseen = self.assessor.drops_on_non_members(missed, count)
                return {
                    name: drops[name] + real[name] - foreseen[name] for name in drops.keys() & real
                }
        return drops

    def after_miss(self, drops: dict[str, float]) -> Self:
        """The search to run next, once the chosen option's model has lost this much."""
        assert self.chosen is not None
        return replace(self, misses={self.chosen: drops, **self.misses})

    @property
    def limits(self) -> dict[str, float]:
        """The most that each measure may get worse by."""
        return self.assessor.limits

    @property
    def failures(self) -> dict[Option, str]:
        """The options that could not be trained, with the reason."""
        return self.assessor.trials.failures

    @property
    def tried(self) -> list[Option]:
        """The options that have an estimate, in the order of the ladders."""
        rungs = [UNCHANGED, *(rung for ladder in self.ladders for rung in ladder)]
        return [self._variants[rung] for rung in rungs if rung in self._variants]

    @property
    def chosen(self) -> Option | None:
        """The best option that fits the limits and leaks less, if there is any."""
        return next(iter(self._eligible()), None)

    @property
    def nearest(self) -> Option | None:
        """Of the options that leak less, the one that comes nearest to the limits."""
        return next(iter(self._by_strain()), None)

    def helps(self, option: Option) -> bool:
        """Whether it leaks less than the unchanged model, or gains a guarantee."""
        if option.is_private:
            return True
        return self.estimates[option].worst_group < self.estimates[UNCHANGED].worst_group

    def fits(self, option: Option) -> bool:
        """Whether it should keep every limit."""
        return self.estimates[option].fits(self.limits)

    def fits_well(self, option: Option) -> bool:
        """Whether it should do so with room to spare."""
        return self.estimates[option].fits_well(self.limits)

    def _models_of(self, rung: Option) -> int:
        return self.estimates[self._variants[rung]].models

    def _eligible(self) -> list[Option]:
        """The options that help and fit, best first."""
        eligible = [option for option in self.tried if self.helps(option) and self.fits(option)]
        least_leakage = min(map(self._leakage, eligible), default=0.0)
        return sorted(eligible, key=lambda option: self._rank(option, least_leakage))

    def _rank(self, option: Option, least_leakage: float) -> tuple[float, ...]:
        """Sorts a guarantee first, then by the worst group's leakage, the mean's, and cost."""
        strain = self.estimates[option].strain(self.limits)
        if option.is_private:
            # So near to chance, the epochs tell more of leakage than its estimate does.
            return 0, not self.fits_well(option), option.settings.get("epochs", 0), strain
        leakage = max(self._leakage(option), least_leakage + _SAME_LEAKAGE)
        return 1, leakage, round(self.estimates[option].identified, 2), strain

    def _leakage(self, option: Option) -> float:
        """The share identified in its worst group, counted higher if it is near a limit."""
        share = self.estimates[option].worst_group
        return share if self.fits_well(option) else self._times(_PRICE_OF_TIGHTNESS, share, option)

    def _times(self, factor: float, share: float, option: Option) -> float:
        """Multiplies a share, but for the part that rare values give away under any settings."""
        fixed = self.estimates[option].by_rare_values
        return fixed + factor * (share - fixed)

    def _by_strain(self) -> list[Option]:
        helping = (option for option in self.tried if self.helps(option))
        return sorted(helping, key=lambda option: self.estimates[option].strain(self.limits))

    def _finalists(self) -> list[Option]:
        """The rungs of the best options, and of the private one that costs least."""
        best = self._by_strain()[:1]
        if eligible := self._eligible():
            reach = self._times(_OUT_OF_REACH, self._leakage(eligible[0]), eligible[0])
            best = [option for option in eligible[:FINALISTS] if self._leakage(option) <= reach]
        best += [option for option in self._by_strain() if option.is_private][:1]
        return [rung for rung, variant in self._variants.items() if variant in best]

    def _next_rungs(self) -> list[Option]:
        """Each ladder's next rung, unless a stronger one of it fits, or is already beaten."""
        fitting = [option for option in self._eligible() if self.fits_well(option)]
        least_leakage = min(map(self._leakage, self._eligible()), default=1.0)
        rungs = []
        for ladder in self.ladders:
            tried = [self._variants[rung] for rung in ladder if rung in self._variants]
            if any(option in fitting for option in tried):
                continue
            if ladder[0].is_private:
                is_beaten = any(option.is_private for option in fitting)
            else:
                is_beaten = bool(tried) and self.estimates[tried[-1]].worst_group > least_leakage
            untried = [r for r in ladder if r not in self._variants and r not in self.failures]
            if untried and not is_beaten:
                rungs.append(untried[0])
        # A guarantee that fits beats every other remedy, so those are tried only if none does.
        private = [rung for rung in rungs if rung.is_private]
        if private or any(option.is_private for option in self._eligible()):
            return private
        return rungs
