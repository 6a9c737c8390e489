"""Whether the model behaves as references that were trained like it do.

An audit that sees nothing shows nothing, unless it could have seen a leak. A model that is misread,
or that has seen the non-members, hides its leak, and also differs from its references.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from leakgauge.audits.check.rehearsal import Play, Rehearsal
from leakgauge.evaluation.conformal import Identified
from leakgauge_models.common import Array

# An audit's usual 1% leaves too few non-members above the threshold to compare two models by.
COMPARED_AT_FPR = 0.05
_MIN_UNITS = 5  # of members, and of non-members
# The standard deviations that make a difference clear. Few references show their spread poorly.
_CLEAR = 3.0
_CLEAR_WITH_FEW = 4.0
_FEW_REFERENCES = 8
# On many records even a trifle is clear, so these are allowed too.
_TRIFLING_ERROR = 0.01
_TRIFLING_SHARE = 0.01
_TRIFLING_PART = 0.05  # of what training does to a record's error
# What a recipe that was guessed does not explain: a part of what training does, and a least error.
_FAR_PART = 0.5
_FAR_ERROR = 0.05
# Shares of the members.
_RARE_MISS = 0.01
_MANY_MISSES = 0.02
_BADLY = 1.5  # times a loss that is rare among the references


class Comparison(NamedTuple):
    """One figure of the model, beside what its references lead one to expect."""

    model: float
    references: float
    allowed: float  # the difference that sampling and the references' own spread explain

    @property
    def is_higher(self) -> bool:
        return self.model - self.references > self.allowed

    @property
    def is_lower(self) -> bool:
        return self.references - self.model > self.allowed


@dataclass(frozen=True)
class Agreement:
    """The model beside its references. An error is a weighted mean loss, scaled from 0 to 1."""

    member_error: Comparison
    member_misses: Comparison  # the share of members on which it is badly wrong
    non_member_error: Comparison
    gap: Comparison  # how much better it fits its members than its non-members
    identified: Comparison  # the share of members, by LiRA at COMPARED_AT_FPR
    effect_of_training: float  # how far it lowers a reference's error on a record

    @classmethod
    def of(cls, rehearsal: Rehearsal, signals: Array) -> Self | None:
        """Compares the model that gave these signals. None where the records are too few."""
        model = rehearsal.model_plays(signals)
        references = [play for play in rehearsal.reference_plays if _has_both_sides(play)]
        if not _has_both_sides(model[0]) or len(references) < 2:
            return None
        effects = [(play.error_if_out - play.error)[play.member].mean() for play in references]
        effect = max(0.0, float(np.mean(effects)))
        trifle = max(_TRIFLING_ERROR, _TRIFLING_PART * effect)
        return cls(
            member_error=_compare_errors(model, references, _member_errors, trifle),
            member_misses=_compare_misses(model[0], references),
            non_member_error=_compare_errors(model, references, _non_member_errors, trifle),
            gap=_compare_gaps(model, references),
            identified=_compare_identified(model, references),
            effect_of_training=effect,
        )

    @property
    def fits_members_worse(self) -> bool:
        return self.member_error.is_higher or self.member_misses.is_higher

    @property
    def fits_non_members_better(self) -> bool:
        # One that gains even more on its members is just a closer fit than its references are.
        return self.non_member_error.is_lower and self._non_member_excess < self._member_excess

    @property
    def looks_refitted(self) -> bool:
        """Whether its errors lean as a refit's do. A misreading can lower some of them too."""
        # A refit also raises the error on members, who then have a smaller part in training.
        leans = -self._non_member_excess > self._member_excess / 2
        return leans and not self.member_misses.is_higher

    @property
    def seems_to_know_non_members(self) -> bool:
        return self.fits_non_members_better and self.looks_refitted

    @property
    def lacks_the_gap(self) -> bool:
        """Whether its gap is nearer to none than to the references'.

        A model has none if the stated split is not that of its training.
        """
        return self.gap.is_lower and self.gap.model < self.gap.references / 2

    @property
    def identifies_fewer(self) -> bool:
        return self.identified.is_lower

    @property
    def disagrees(self) -> bool:
        """Whether it differs clearly, in a direction that hides leakage."""
        return any(disagrees for _, disagrees in self.comparisons.values())

    @property
    def disagrees_far(self) -> bool:
        """Whether it differs by more than a somewhat different recipe would explain."""
        if self.member_misses.is_higher:
            return True
        if self.member_error.is_higher and self._member_excess > self._far:
            return True
        return self.fits_non_members_better and -self._non_member_excess > self._far

    @property
    def defies_any_recipe(self) -> bool:
        """Whether it differs in a way that references of the wrong family would not explain.

        It does if it fits the non-members far better than they can without training on them, or
        its own members worse than that.
        """
        if self.fits_non_members_better and -self._non_member_excess > self._far:
            return True
        past_unseen = self.member_error.model - self.non_member_error.references
        return self.member_error.is_higher and past_unseen > self._far

    @property
    def memorises_far_more(self) -> bool:
        """Whether it fits its members far better, or training does twice as much to its errors."""
        if self.member_error.is_lower and -self._member_excess > self._far:
            return True
        beyond = self._non_member_excess - self._member_excess
        allowed = np.hypot(self.member_error.allowed, self.non_member_error.allowed)
        return bool(beyond > max(self.effect_of_training, allowed, _FAR_ERROR))

    @property
    def comparisons(self) -> dict[str, tuple[Comparison, bool]]:
        """Each comparison by its name, and whether the model disagrees in it."""
        return {
            "member_error": (self.member_error, self.member_error.is_higher),
            "member_misses": (self.member_misses, self.member_misses.is_higher),
            "non_member_error": (self.non_member_error, self.fits_non_members_better),
            "gap": (self.gap, self.lacks_the_gap),
            "identified": (self.identified, self.identifies_fewer),
        }

    def document(self) -> dict[str, Any]:
        return {
            name: comparison._asdict() | {"agrees": not disagrees}
            for name, (comparison, disagrees) in self.comparisons.items()
        }

    @property
    def _far(self) -> float:
        return max(_FAR_ERROR, _FAR_PART * self.effect_of_training)

    @property
    def _member_excess(self) -> float:
        return self.member_error.model - self.member_error.references

    @property
    def _non_member_excess(self) -> float:
        return self.non_member_error.model - self.non_member_error.references


def _has_both_sides(play: Play) -> bool:
    return bool(min(play.member.sum(), (~play.member).sum()) >= _MIN_UNITS)


def _member_errors(play: Play) -> tuple[Array, Array]:
    """The errors on its members, and what is expected on them."""
    return play.error[play.member], play.error_if_in[play.member]


def _non_member_errors(play: Play) -> tuple[Array, Array]:
    return play.error[~play.member], play.error_if_out[~play.member]


def _compare_errors(
    model: Sequence[Play],
    references: Sequence[Play],
    side: Callable[[Play], tuple[Array, Array]],
    trifle: float,
) -> Comparison:
    """Pairs each unit's error with that of the references which had it on the same side."""
    errors, expected = np.mean([side(play) for play in model], axis=0)
    excesses = [np.subtract(*side(play)) for play in references]
    means = [excess.mean() for excess in excesses]
    sampling = np.mean([excess.std() for excess in excesses]) / np.sqrt(len(errors))
    return Comparison(
        float(errors.mean()),
        float(expected.mean() + np.mean(means)),
        max(_clear_difference(means, sampling), trifle),
    )


def _compare_misses(model: Play, references: Sequence[Play]) -> Comparison:
    """Compares how often a loss on a member is well past those that references have on theirs.

    References whose recipe is guessed train until their mean loss is the model's. A misread model
    then differs from them by being sure of itself and wrong.
    """
    member_losses = [play.loss[play.member] for play in references]
    # The factor matters for a tightly regularised model, whose losses are all nearly the same.
    bad = _BADLY * max(1.0, np.quantile(np.concatenate(member_losses), 1 - _RARE_MISS))
    shares = [float(np.mean(losses > bad)) for losses in member_losses]
    sampling = np.sqrt(_RARE_MISS / model.member.sum())
    return Comparison(
        float(np.mean(model.loss[model.member] > bad)),
        float(np.mean(shares)),
        max(_clear_difference(shares, sampling), _MANY_MISSES),
    )


def _compare_gaps(model: Sequence[Play], references: Sequence[Play]) -> Comparison:
    """Compares how far the errors on members lie below those on non-members.

    One training run can fit all records a little better than another, which widens the allowance of
    each side's error. That luck cancels in the gap, so it shows a wrong split where they do not.
    """
    gaps = [_gap(play)[0] for play in references]
    gap, sampling = np.mean([_gap(play) for play in model], axis=0)
    allowed = max(_clear_difference(gaps, sampling), _TRIFLING_ERROR)
    return Comparison(float(gap), float(np.mean(gaps)), allowed)


def _gap(play: Play) -> tuple[float, float]:
    """Gives the gap and its standard error. Each unit's error counts from its usual one."""
    excess = play.error - (play.error_if_in + play.error_if_out) / 2
    members, non_members = excess[play.member], excess[~play.member]
    sampling = excess.std() * np.sqrt(1 / len(members) + 1 / len(non_members))
    return float(non_members.mean() - members.mean()), float(sampling)


def _compare_identified(model: Sequence[Play], references: Sequence[Play]) -> Comparison:
    def share(play: Play) -> float:
        return Identified(play.scores, play.member, COMPARED_AT_FPR).share

    shares = [share(play) for play in references]
    usual = float(np.mean(shares))
    # Both the members and the non-members that set the threshold are samples.
    member = model[0].member
    sampling = np.sqrt(usual * (1 - usual) / member.sum() + COMPARED_AT_FPR / (~member).sum())
    return Comparison(
        float(np.mean([share(play) for play in model])),
        usual,
        max(_clear_difference(shares, sampling), _TRIFLING_SHARE),
    )


def _clear_difference(reference_figures: Sequence[float], sampling: float) -> float:
    """The least difference from the references' mean that chance does not explain."""
    deviations = _CLEAR if len(reference_figures) >= _FEW_REFERENCES else _CLEAR_WITH_FEW
    return deviations * max(float(np.std(reference_figures, ddof=1)), float(sampling))
