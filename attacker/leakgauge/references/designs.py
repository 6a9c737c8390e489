"""Which candidates each reference trains on."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.common.seeds import random_half, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.training.references_manifest import round_size_for

# A part this near to 1/K is made 1/K, which takes one reference fewer in each round.
_NEARLY = 0.05


class Design(Protocol):
    """Deals candidates to references, in rounds. A rehearsal leaves out a whole round."""

    @property
    def round_size(self) -> int: ...

    def trained(self, index: int, candidates: Dataset, seed: int) -> Array:
        """A mask [N] of the records that a reference trains on."""

    def is_round(self, trained: Array) -> bool:
        """Whether these masks [round_size, N] are those of one round."""


class ComplementaryPairs:
    """References 2i and 2i + 1 train on the two halves of one random split."""

    round_size = 2

    def trained(self, index: int, candidates: Dataset, seed: int) -> Array:
        half = random_half(len(candidates), rng_for(seed, "reference", "split", index // 2))
        return ~half if index % 2 else half

    def is_round(self, trained: Array) -> bool:
        return bool((trained[0] != trained[1]).all())


@dataclass(frozen=True)
class Folds:
    """Each reference trains on `share` of the persons or records, and of each class.

    A round deals them into folds around a circle, and each reference leaves out an arc that starts
    at its own fold. For a share of 1 − 1/K that is K-fold cross-validation. Below a half, the arc
    is what it trains on.
    """

    share: float

    @property
    def round_size(self) -> int:
        return round_size_for(self.share)

    @property
    def _arc(self) -> float:
        return min(self.share, 1 - self.share)

    def trained(self, index: int, candidates: Dataset, seed: int) -> Array:
        size = self.round_size
        random = rng_for(seed, "reference", "folds", index // size)
        # A unit is a person, or a record where no persons are known.
        persons = np.arange(len(candidates)) if candidates.persons is None else candidates.persons
        _, unit = np.unique(persons, return_inverse=True)
        folds = _dealt(rarest_of_each(unit, candidates.y), size, random)
        # Each unit's place on the circle, from the start of this reference's own fold.
        along = (folds - index) % size + random.random(len(folds))
        in_arc = along < self._arc * size + 1e-9
        return np.asarray((in_arc if self.share < 0.5 else ~in_arc)[unit])

    def is_round(self, trained: Array) -> bool:
        return bool((trained.any(axis=0) & ~trained.all(axis=0)).all())


def _dealt(strata: Array, folds: int, random: np.random.Generator) -> Array:
    """Each unit's fold [units], at random but with each stratum spread evenly over the folds."""
    order = np.lexsort((random.random(len(strata)), strata))
    hands = np.tile(np.arange(folds), (math.ceil(len(order) / folds), 1))
    dealt = np.empty(len(order), int)
    dealt[order] = random.permuted(hands, axis=1).ravel()[: len(order)]
    return dealt


def matched_share(share: float, pairs: int) -> float:
    """The training share nearest to `share` for which 2 × `pairs` references make two rounds."""
    arc = max(min(share, 1 - share), 1 / pairs)
    if abs(arc * round(1 / arc) - 1) <= _NEARLY:
        arc = 1 / round(1 / arc)
    return arc if share < 0.5 else 1 - arc


def rarest_of_each(unit: Array, values: Array) -> Array:
    """For each unit [units], the value among its records' [N] that is rarest among all."""
    _, kind, counts = np.unique(values, return_inverse=True, return_counts=True)
    order = np.lexsort((kind, counts[kind], unit))
    return np.asarray(values[order[np.unique(unit[order], return_index=True)[1]]])
