"""Climbs each ladder of remedies until an option keeps the model's accuracy, and picks the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from leakgauge.references.workers import RunTasks
from leakgauge.remedies.estimates import UNCHANGED, Assessor, OptionEstimate
from leakgauge.remedies.options import Ladder, Option
from leakgauge_models.common import LeakgaugeError, say

FINALISTS = 3
# An option that only just fits would miss the limit in about half of the final audits.
_MARGIN = 1.5  # standard errors, and at most half of the limit


def model_counts(round_size: int) -> tuple[int, int]:
    """The trial models that every option gets, and those that a finalist gets."""
    return max(4, round_size + 1), round_size * max(2, 8 // round_size)


@dataclass
class RemedySearch:
    """The options that have been tried so far, and the choice among them."""

    assessor: Assessor
    ladders: Sequence[Ladder]
    limit: float  # the most accuracy to give up
    progress: bool
    estimates: dict[Option, OptionEstimate] = field(default_factory=dict)
    # The options whose real model lost more than the limit, with what it lost.
    misses: dict[Option, dict[str, float]] = field(default_factory=dict)
    allowances: dict[str, float] = field(default_factory=dict)  # added to each option's drops
    is_cautious: bool = False  # then it takes the option that loses least, and not that leaks least

    def run(self, run_tasks: RunTasks) -> None:
        """Tries the ladders' options on a few models each, and then the finalists on more."""
        few, many = model_counts(self.assessor.trials.design.round_size)
        wanted = {UNCHANGED: many} | dict.fromkeys(self._next_rungs(), few)
        while wanted:
            self._try(wanted, run_tasks)
            if few in wanted.values():
                tried = len(self.estimates) + len(self.failures) - 1
                say(f"Tried {tried} options.", self.progress)
            if rungs := self._next_rungs():
                wanted = dict.fromkeys(rungs, few)
            else:
                unsure = [o for o in self._finalists() if self.estimates[o].models < many]
                wanted = dict.fromkeys(unsure, many)

    def _try(self, counts: Mapping[Option, int], run_tasks: RunTasks) -> None:
        """Trains so many trial models of each option, and estimates it afresh from them."""
        self.assessor.trials.train(counts, run_tasks)
        if UNCHANGED in self.failures:
            raise LeakgaugeError(self.failures[UNCHANGED])
        for option, count in counts.items():
            self.estimates.pop(option, None)
            if option not in self.failures:
                allowances = {} if option is UNCHANGED else self.allowances
                self.estimates[option] = self.assessor.estimate(option, count).worse_by(allowances)

    def after_miss(self, drops: dict[str, float]) -> Self:
        """The search to go on with, once the chosen option's model has lost this much.

        What made one option look too good is mostly the luck of the records, which all share.
        """
        missed = self.chosen
        assert missed is not None
        expected = self.estimates[missed].drops
        surprises = {
            name: drop - expected[name].value for name, drop in drops.items() if drop > self.limit
        }
        return replace(
            self,
            estimates={
                option: estimate.worse_by(surprises) for option, estimate in self.estimates.items()
            },
            misses={**self.misses, missed: drops},
            allowances={
                name: self.allowances.get(name, 0) + surprises.get(name, 0) for name in drops
            },
        )

    def cautious(self, drops: dict[str, float]) -> Self:
        """The search to go on with where no option would fit after such a miss."""
        return replace(
            self,
            estimates=dict(self.estimates),
            misses=self.after_miss(drops).misses,
            is_cautious=True,
        )

    @property
    def failures(self) -> dict[Option, str]:
        """The options that could not be trained, with the reason."""
        return self.assessor.trials.failures

    @property
    def tried(self) -> list[Option]:
        """The options that have an estimate, in the order of the ladders."""
        options = [UNCHANGED, *(option for ladder in self.ladders for option in ladder)]
        return [option for option in options if option in self.estimates]

    @property
    def chosen(self) -> Option | None:
        """The best option that fits the limit and leaks less, if there is any."""
        return next(iter(self._eligible()), None)

    @property
    def nearest(self) -> Option | None:
        """Of the options that leak less, the one that loses least accuracy."""
        return next(iter(self._by_drop()), None)

    def is_private(self, option: Option) -> bool:
        """Whether it is one of those that --epsilon asked for."""
        return "epsilon" in option.settings

    def helps(self, option: Option) -> bool:
        """Whether it leaks less than the unchanged model, or gains a guarantee."""
        if self.is_private(option):
            return True
        return self.estimates[option].worst_group < self.estimates[UNCHANGED].worst_group

    def fits(self, option: Option) -> bool:
        """Whether it should keep within the limit on accuracy."""
        return self.estimates[option].drop <= self.limit and option not in self.misses

    def fits_well(self, option: Option) -> bool:
        """Whether it should do so with room to spare."""
        return all(
            drop.value + min(_MARGIN * drop.deviation, self.limit / 2) <= self.limit
            for drop in self.estimates[option].drops.values()
        )

    def _eligible(self) -> list[Option]:
        """The options that help and fit, best first."""
        eligible = (option for option in self.tried if self.helps(option) and self.fits(option))
        return sorted(eligible, key=self._rank)

    def _rank(self, option: Option) -> tuple[float, ...]:
        """Sorts a guarantee first, then room to spare, and then the worst group's leakage."""
        estimate = self.estimates[option]
        lacks_guarantee = not self.is_private(option)
        if self.is_cautious:
            return lacks_guarantee, estimate.drop
        is_tight = not self.fits_well(option)
        leakage = estimate.worst_group
        if self.is_private(option):
            # So near to chance, the epochs tell more of leakage than its estimate does.
            leakage = option.settings.get("epochs", 0)
        return lacks_guarantee, is_tight, leakage, estimate.drop

    def _by_drop(self) -> list[Option]:
        helping = (option for option in self.tried if self.helps(option))
        return sorted(helping, key=lambda option: self.estimates[option].drop)

    def _finalists(self) -> list[Option]:
        best = self._eligible() or self._by_drop()
        private = [option for option in self._by_drop() if self.is_private(option)]
        return best[:FINALISTS] + private[:1]

    def _next_rungs(self) -> list[Option]:
        """Each ladder's next option, unless a stronger one of it fits, or is already beaten."""
        fitting = [option for option in self._eligible() if self.fits_well(option)]
        least_leakage = min((self.estimates[option].worst_group for option in fitting), default=1.0)
        rungs = []
        for ladder in self.ladders:
            tried = [option for option in ladder if option in self.estimates]
            if any(option in fitting for option in tried):
                continue
            if self.is_private(ladder[0]):
                is_beaten = any(self.is_private(option) for option in fitting)
            else:
                is_beaten = bool(tried) and self.estimates[tried[-1]].worst_group > least_leakage
            untried = [o for o in ladder if o not in tried and o not in self.failures]
            if untried and not is_beaten:
                rungs.append(untried[0])
        return rungs
