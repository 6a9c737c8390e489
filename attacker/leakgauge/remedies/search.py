"""Climbs each ladder of remedies until an option keeps the model's accuracy, and picks the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from leakgauge.references.workers import RunTasks
from leakgauge.remedies.estimates import UNCHANGED, Estimate, Estimator
from leakgauge.remedies.options import Ladder, Option
from leakgauge_models.common import LeakgaugeError, say

FINALISTS = 3
# An option that only just fits would miss the limit in about half of the final audits.
_MARGIN = 1.5  # standard errors, and at most half of the limit


def model_counts(round_size: int) -> tuple[int, int]:
    """The trial models that every option gets, and those that a finalist gets."""
    return max(4, round_size + 1), round_size * max(2, 8 // round_size)


@dataclass
class Search:
    estimator: Estimator
    ladders: Sequence[Ladder]
    limit: float
    progress: bool
    estimates: dict[Option, Estimate] = field(default_factory=dict)
    misses: dict[Option, dict[str, float]] = field(default_factory=dict)  # their measured drops
    allowances: dict[str, float] = field(default_factory=dict)  # added to each option's drops
    is_cautious: bool = False  # then it takes the option that loses least, and not that leaks least

    def run(self, run: RunTasks) -> None:
        trials = self.estimator.trials
        few, many = model_counts(trials.design.round_size)
        wanted = {UNCHANGED: many} | dict.fromkeys(self._next_rungs(), few)
        while wanted:
            trials.train(wanted, run)
            if UNCHANGED in trials.failures:
                raise LeakgaugeError(trials.failures[UNCHANGED])
            for option, count in wanted.items():
                self.estimates.pop(option, None)
                if option not in trials.failures:
                    allowed = {} if option is UNCHANGED else self.allowances
                    self.estimates[option] = self.estimator.estimate(option, count).worse_by(
                        allowed
                    )
            tried = len(self.estimates) + len(self.failures) - 1
            say(f"Tried {tried} options.", self.progress and few in wanted.values())
            unsure = (each for each in self._finalists() if self.estimates[each].models < many)
            wanted = dict.fromkeys(self._next_rungs(), few) or dict.fromkeys(unsure, many)

    def after_miss(self, drops: dict[str, float]) -> "Search":
        """The search to go on with, once the chosen option's model has lost this much.

        What made one option look too good is mostly the luck of the records, which all share.
        """
        missed = self.chosen
        assert missed is not None
        expected = self.estimates[missed].drops
        more = {n: drop - expected[n].value for n, drop in drops.items() if drop > self.limit}
        return replace(
            self,
            estimates={o: each.worse_by(more) for o, each in self.estimates.items()},
            misses={**self.misses, missed: drops},
            allowances={n: self.allowances.get(n, 0) + more.get(n, 0) for n in drops},
        )

    def cautious(self, drops: dict[str, float]) -> "Search":
        """The search to go on with where no option would fit after such a miss."""
        return replace(
            self,
            estimates={**self.estimates},
            misses=self.after_miss(drops).misses,
            is_cautious=True,
        )

    @property
    def failures(self) -> dict[Option, str]:
        return self.estimator.trials.failures

    @property
    def tried(self) -> list[Option]:
        """In the order of the ladders."""
        every = [UNCHANGED, *(option for ladder in self.ladders for option in ladder)]
        return [option for option in every if option in self.estimates]

    @property
    def chosen(self) -> Option | None:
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
        return self.estimates[option].drop <= self.limit and option not in self.misses

    def fits_well(self, option: Option) -> bool:
        drops = self.estimates[option].drops.values()
        return all(
            d.value + min(_MARGIN * d.deviation, self.limit / 2) <= self.limit for d in drops
        )

    def _eligible(self) -> list[Option]:
        """Best first: a guarantee, then room to spare, then the worst group's leakage."""

        def merit(option: Option) -> tuple[float, ...]:
            own, is_tight = self.estimates[option], not self.fits_well(option)
            if self.is_cautious:
                return not self.is_private(option), own.drop
            if self.is_private(option):
                # So near to chance, the epochs tell more of leakage than its estimate does.
                return 0, is_tight, option.settings.get("epochs", 0), own.drop
            return 1, is_tight, own.worst_group, own.drop

        return sorted((o for o in self.tried if self.helps(o) and self.fits(o)), key=merit)

    def _by_drop(self) -> list[Option]:
        return sorted(filter(self.helps, self.tried), key=lambda each: self.estimates[each].drop)

    def _finalists(self) -> list[Option]:
        private = [*filter(self.is_private, self._by_drop())]
        return [*(self._eligible() or self._by_drop())[:FINALISTS], *private[:1]]

    def _next_rungs(self) -> list[Option]:
        """Each ladder's next option, unless a stronger one of it fits, or is already beaten."""
        fitting = [each for each in self._eligible() if self.fits_well(each)]
        best = min((self.estimates[each].worst_group for each in fitting), default=1.0)
        rungs = []
        for ladder in self.ladders:
            known = [each for each in ladder if each in self.estimates]
            is_done = any(each in fitting for each in known)
            is_beaten = bool(known) and self.estimates[known[-1]].worst_group > best
            if self.is_private(ladder[0]):
                is_beaten = any(map(self.is_private, fitting))
            if not (is_done or is_beaten):
                rungs += [o for o in ladder if o not in known and o not in self.failures][:1]
        return rungs
