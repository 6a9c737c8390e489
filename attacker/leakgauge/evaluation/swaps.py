"""A permutation test of whether two models have the same share of their members identified.

McNemar's test on the members' flags would take both thresholds as known. But each rests on a few
non-members, and one of them can move every member's flag at once. So what is exchanged here is each
unit's standing in the two models, non-members included, and both thresholds are set anew each time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
from numpy.random import Generator

from leakgauge.evaluation.conformal import Identified
from leakgauge_models.common import Array, rng_for

# With so many permutations as extreme as the data, the p-value is known well enough to stop.
_ENOUGH_AS_EXTREME = 20
_MAX_PERMUTATIONS, _BATCH, _MAX_CELLS = 200_000, 200, 1_000_000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Side:
    """The standings of the members, or of the non-members, in the two models."""

    paired: Array  # [2, units that both have]
    unpaired: Array  # of the first model's other units, and then of the second's
    first_count: int  # how many of those are the first's

    @classmethod
    def of(cls, first: Array, first_names: Array, second: Array, second_names: Array) -> Self:
        _, own, other = np.intersect1d(first_names, second_names, True, return_indices=True)
        unpaired = np.r_[np.delete(first, own), np.delete(second, other)]
        return cls(np.stack([first[own], second[other]]), unpaired, len(first) - len(own))

    def permuted(self, random: Generator, count: int) -> tuple[Array, Array]:
        """Each model's standings [count, units]: pairs are swapped, and the rest dealt anew."""
        swapped = random.integers(2, size=(count, self.paired.shape[1]), dtype=bool)
        dealt = random.permuted(np.tile(self.unpaired, (count, 1)), axis=1)
        first, second = self.paired
        return (
            np.hstack([np.where(swapped, second, first), dealt[:, : self.first_count]]),
            np.hstack([np.where(swapped, first, second), dealt[:, self.first_count :]]),
        )


def p_value(
    first: tuple[Identified, Array], second: tuple[Identified, Array], tail: float
) -> float:
    """The chance of a change as far in the same direction, were the two models interchangeable.

    Each share is given with its units' names, and both have one aim. Permutations are drawn until
    the p-value can be told from `tail`, by Besag and Clifford's rule, which keeps it valid.
    """
    direction = np.sign(second[0].share - first[0].share)
    first, second = _with_standings(first, second)
    observed = direction * (second[0].share - first[0].share)
    if observed <= 0:
        return 1.0
    most, as_extreme = min(_MAX_PERMUTATIONS, math.ceil(_ENOUGH_AS_EXTREME / tail)), 0
    for drawn, change in enumerate(islice(_permuted_changes(first, second), most), start=1):
        if direction * change >= observed - _ROUNDING:
            as_extreme += 1
        if as_extreme == _ENOUGH_AS_EXTREME:
            return as_extreme / drawn
    return (as_extreme + 1) / (most + 1)


def _with_standings(*shares: tuple[Identified, Array]) -> list[tuple[Identified, Array]]:
    """Replaces each model's scores, which have a scale of their own, by its units' standings.

    A standing is a rank from 0 to 1, in which members and non-members weigh a half each. Ties are
    broken by lot, since two models' tied scores would not tie with each other once exchanged.
    """
    names = np.unique(np.concatenate([units for _, units in shares]))
    lots, made = rng_for(0, "ties").random(len(names)), []
    for own, units in shares:
        order = np.lexsort((lots[np.searchsorted(names, units)], own.filled))
        weights = np.where(own.member, 0.5 / own.members, 0.5 / own.non_members)[order]
        standings = np.empty(len(order))
        standings[order] = weights.cumsum() - weights / 2
        made.append((replace(own, scores=standings), units))
    return made


def _permuted_changes(
    first: tuple[Identified, Array], second: tuple[Identified, Array]
) -> Iterator[float]:
    (old, old_names), (new, new_names) = first, second
    before, after = old.scores, new.scores
    members, others = (
        _Side.of(before[rows], old_names[rows], after[later], new_names[later])
        for rows, later in ((old.member, new.member), (~old.member, ~new.member))
    )
    random = rng_for(0, "swaps")
    count = int(np.clip(_MAX_CELLS // (len(before) + len(after)), 1, _BATCH))
    while True:
        inside, outside = members.permuted(random, count), others.permuted(random, count)
        old_shares = _shares(inside[0], outside[0], old.aim)
        yield from _shares(inside[1], outside[1], new.aim) - old_shares


def _shares(members: Array, non_members: Array, aim: float) -> Array:
    """The share identified in each row, as `Identified` would find it."""
    count = non_members.shape[1]
    place = max(0, count - math.floor(aim * (count + 1) * (1 + _ROUNDING)))
    thresholds = np.partition(non_members, place, axis=1)[:, place]
    return np.asarray((members > thresholds[:, None]).mean(axis=1))
