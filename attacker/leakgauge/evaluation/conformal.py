"""Flags that are set against known non-members, so that their false-positive rate holds.

Arguments are scores [units] and the mask `member` [units]. A unit that was not scored has NaN, and
is never flagged.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc
from scipy.stats import beta, binom, hypergeom

from leakgauge.evaluation.intervals import TAIL, Measured, proportion
from leakgauge_models.common import Array

_ROUNDING = 1e-9
_NEGLIGIBLE = 1e-10  # a chance so small that sums leave it out
# Edges of the bins in which a uniform chance is summed, from 1 down to next to nothing.
_CHANCES = np.r_[0.8 ** np.arange(100), 0]


def p_values(scores: Array, member: Array) -> Array:
    """Gives each unit's conformal p-value: how usual its score would be for a non-member.

    That is (1 + the other non-members that score at least as high) / (1 + the other non-members).
    """
    filled = np.nan_to_num(scores, nan=-np.inf)
    outside = np.sort(filled[~member])
    as_high = len(outside) - np.searchsorted(outside, filled)
    # A non-member has counted itself already.
    return np.asarray((as_high + member) / (len(outside) + member))


def supported_aim(aim: float, non_members: int) -> float:
    """The aim, or else the lowest false-positive rate that so few non-members can hold."""
    return max(aim, 1 / (non_members + 1))


@dataclass(frozen=True)
class Identified:
    """Who is flagged at a false-positive rate of at most `aim`, with intervals of this `tail`."""

    scores: Array
    member: Array
    asked: float  # the false-positive rate, which too few non-members may not be able to hold
    tail: float = TAIL

    @cached_property
    def members(self) -> int:
        return int(self.member.sum())

    @property
    def non_members(self) -> int:
        return len(self.member) - self.members

    @property
    def aim(self) -> float:
        return supported_aim(self.asked, self.non_members)

    @property
    def filled(self) -> Array:
        """The scores, with the lowest possible for a unit that has none."""
        return np.asarray(np.nan_to_num(self.scores, nan=-np.inf))

    @cached_property
    def flagged(self) -> Array:
        passes = p_values(self.scores, self.member) <= self.aim * (1 + _ROUNDING)
        return np.asarray(passes & ~np.isnan(self.scores))

    @cached_property
    def found(self) -> int:
        return int(self.flagged[self.member].sum())

    @cached_property
    def false(self) -> int:
        return int(self.flagged[~self.member].sum())

    @property
    def share(self) -> float:
        return self.found / self.members

    @cached_property
    def p_value(self) -> float:
        """The exact chance of finding as many, were the scores unrelated to membership."""
        # The threshold is the k-th highest non-member, so fewer than k of them lead those found.
        k = self._threshold_rank
        return float(hypergeom.cdf(k - 1, len(self.member), self.non_members, self.found + k - 1))

    @cached_property
    def tpr(self) -> Measured:
        """The share of members found, with an interval for the true share at the aim."""
        low = _lowest_share(self._above, self.members, self.aim, self.tail)
        return Measured(value=self.share, low=min(low, self.share), high=self.at_most(self.tail))

    @cached_property
    def tpr_at_threshold(self) -> Measured:
        """The share found, with an interval for the true share above the threshold that was used.

        The members had no part in setting it, so the interval is exact. `highest_fpr` has the
        threshold's own uncertainty, which `tpr` folds into the share.
        """
        return proportion(self.found, self.members, "there is no member", self.tail)

    @property
    def highest_fpr(self) -> float:
        """An upper bound on the true false-positive rate of the threshold that was used."""
        k = self._threshold_rank
        return float(beta.isf(self.tail, k, self.non_members + 1 - k))

    @property
    def _threshold_rank(self) -> int:
        """Which non-member's score is the threshold, counting from 1 for the highest."""
        return math.floor(self.aim * (self.non_members + 1) * (1 + _ROUNDING))

    def at_most(self, tail: float = TAIL) -> float:
        """An upper bound on the true share of members that these scores identify at the aim."""
        return max(self.share, _highest_share(self._above, self.members, self.aim, tail))

    @cached_property
    def _above(self) -> Array:
        """How many members outscore the highest non-member, the second highest, and so on."""
        inside = np.sort(self.filled[self.member])
        outside = np.sort(self.filled[~self.member])[::-1]
        return np.asarray(len(inside) - np.searchsorted(inside, outside, side="right"))


class NamedShare(NamedTuple):
    """Who was identified in one model, with names by which its units pair with another model's."""

    identified: Identified
    names: Array  # [units]


def bound_without_leakage(members: int, non_members: int, aim: float, tail: float = TAIL) -> float:
    """The upper bound to expect from so many units, if the scores tell nothing."""
    above = members * np.arange(1, non_members + 1) / (non_members + 1)
    return _highest_share(above, members, aim, tail)


# Both groups are resampled, in closed form. J ~ Binomial(non-members, aim) of the non-members lie
# above the true threshold, which is therefore between the J-th highest and the next. Given either,
# the share of members above it has Clopper and Pearson's beta distributions.


def _highest_share(above: Array, members: int, aim: float, tail: float) -> float:
    counts, weights = _counts_above_threshold(len(above), aim)
    found = np.r_[above, members][counts]
    return 1 - _quantile(members - found, members, weights, np.ones(len(counts)), tail)


def _lowest_share(above: Array, members: int, aim: float, tail: float) -> float:
    counts, weights = _counts_above_threshold(len(above), aim)
    found = above[np.maximum(counts - 1, 0)]
    scales = np.ones(len(counts))
    if counts[0] == 0:
        # Even the highest non-member's score has a true rate f above the aim. Keeping aim / f of
        # its flags, by lot, holds the aim.
        rates = 1 - (1 - aim) * _CHANCES[1:] ** (1 / len(above))
        found = np.r_[np.full(len(rates), above[0]), found[1:]]
        weights = np.r_[-np.diff(_CHANCES) * weights[0], weights[1:]]
        scales = np.r_[aim / rates, scales[1:]]
    return _quantile(found, members, weights, scales, tail)


def _counts_above_threshold(non_members: int, aim: float) -> tuple[Array, Array]:
    """Gives the values that J can take, and the chance of each."""
    fewest = int(binom.ppf(_NEGLIGIBLE, non_members, aim))
    most = int(binom.isf(_NEGLIGIBLE, non_members, aim))
    counts = np.arange(fewest, most + 1)
    return counts, binom.pmf(counts, non_members, aim)


def _quantile(hits: Array, total: int, weights: Array, scales: Array, tail: float) -> float:
    """A low quantile of a mixture of scale × Beta(hits, total − hits + 1), which is 0 at no hit."""
    some = hits > 0
    left = tail - weights[~some].sum()
    if left <= 0:
        return 0.0
    hits, weights, scales = hits[some], weights[some], scales[some]

    def excess(share: float) -> float:
        below = betainc(hits, total - hits + 1, np.minimum(share / scales, 1))
        return float(weights @ below - left)

    return float(brentq(excess, 0, 1, xtol=1e-9))
