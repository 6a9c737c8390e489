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

from leakgauge.evaluation.conformal import NamedShare
from leakgauge_models.common import Array, rng_for

# With so many permutations as extreme as the data, the p-value is known well enough to stop.
_ENOUGH_AS_EXTREME = 20
_MAX_PERMUTATIONS = 200_000
# Permutations are drawn in batches of at most this many, and of at most this many standings.
_BATCH = 200
_MAX_CELLS = 1_000_000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Side:
    """The standings of the members, or of the non-members, in the two models."""

    paired: Array  # [2, units that both have]
    unpaired: Array  # of the first model's other units, and then of the second's
    first_count: int  # how many of those are the first's

    @classmethod
    def of(cls, first: Array, first_names: Array, second: Array, second_names: Array) -> Self:
        _, in_first, in_second = np.intersect1d(
            first_names, second_names, assume_unique=True, return_indices=True
        )
        paired = np.stack([first[in_first], second[in_second]])
        unpaired = np.r_[np.delete(first, in_first), np.delete(second, in_second)]
        return cls(paired, unpaired, len(first) - len(in_first))

    def permuted(self, random: Generator, count: int) -> tuple[Array, Array]:
        """Each model's standings [count, units]: pairs are swapped, and the rest dealt anew."""
        swapped = random.integers(2, size=(count, self.paired.shape[1]), dtype=bool)
        dealt = random.permuted(np.tile(self.unpaired, (count, 1)), axis=1)
        first, second = self.paired
        return (
            np.hstack([np.where(swapped, second, first), dealt[:, : self.first_count]]),
            np.hstack([np.where(swapped, first, second), dealt[:, self.first_count :]]),
        )


def p_value(first: NamedShare, second: NamedShare, tail: float) -> float:
    """The chance of a change as far in the same direction, were the two models interchangeable.

    Both shares must have the same aim. Permutations are drawn until the p-value can be told from
    `tail`, by Besag and Clifford's rule, which keeps it valid.
    """
    direction = np.sign(second.identified.share - first.identified.share)
    old, new = _with_standings(first, second)
    observed = direction * (new.identified.share - old.identified.share)
    if observed <= 0:
        return 1.0
    most = min(_MAX_PERMUTATIONS, math.ceil(_ENOUGH_AS_EXTREME / tail))
    as_extreme = 0
    for drawn, change in enumerate(islice(_permuted_changes(old, new), most), start=1):
        if direction * change >= observed - _ROUNDING:
            as_extreme += 1
        if as_extreme == _ENOUGH_AS_EXTREME:
            return as_extreme / drawn
    return (as_extreme + 1) / (most + 1)


def _with_standings(*shares: NamedShare) -> list[NamedShare]:
    """Replaces each model's scores, which have a scale of their own, by its units' standings.

    A standing is a rank from 0 to 1, in which members and non-members weigh a half each. Ties are
    broken by lot, since two models' tied scores would not tie with each other once exchanged.
    """
    all_names = np.unique(np.concatenate([share.names for share in shares]))
    lots = rng_for(0, "ties").random(len(all_names))
    ranked = []
    for identified, names in shares:
        order = np.lexsort((lots[np.searchsorted(all_names, names)], identified.filled))
        member = identified.member[order]
        weights = np.where(member, 0.5 / identified.members, 0.5 / identified.non_members)
        standings = np.empty(len(order))
        standings[order] = weights.cumsum() - weights / 2
        ranked.append(NamedShare(replace(identified, scores=standings), names))
    return ranked


def _permuted_changes(first: NamedShare, second: NamedShare) -> Iterator[float]:
    """Gives the change in the share identified under one permutation after another."""
    old, new = first.identified, second.identified

    def side(old_rows: Array, new_rows: Array) -> _Side:
        old_names, new_names = first.names[old_rows], second.names[new_rows]
        return _Side.of(old.scores[old_rows], old_names, new.scores[new_rows], new_names)

    members = side(old.member, new.member)
    others = side(~old.member, ~new.member)
    random = rng_for(0, "swaps")
    count = int(np.clip(_MAX_CELLS // (len(old.scores) + len(new.scores)), 1, _BATCH))
    while True:
        old_members, new_members = members.permuted(random, count)
        old_others, new_others = others.permuted(random, count)
        old_shares = _shares(old_members, old_others, old.aim)
        yield from _shares(new_members, new_others, new.aim) - old_shares


def _shares(members: Array, non_members: Array, aim: float) -> Array:
    """The share identified in each row, as `Identified` would find it."""
    count = non_members.shape[1]
    place = max(0, count - math.floor(aim * (count + 1) * (1 + _ROUNDING)))
    thresholds = np.partition(non_members, place, axis=1)[:, place]
    return np.asarray((members > thresholds[:, None]).mean(axis=1))
