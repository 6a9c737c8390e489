"""Which candidates each reference trains on."""

from typing import Protocol

from leakgauge_models.common import Array
from leakgauge_models.common.seeds import random_half, rng_for


class Design(Protocol):
    """Deals candidates to references, in rounds. A rehearsal leaves out a whole round."""

    round_size: int

    def trained(self, index: int, candidates: int, seed: int) -> Array:
        """A mask [N] of the records that a reference trains on."""

    def is_round(self, trained: Array) -> bool:
        """Whether these masks [round_size, N] are those of one round."""


class ComplementaryPairs:
    """References 2i and 2i + 1 train on the two halves of one random split."""

    round_size = 2

    def trained(self, index: int, candidates: int, seed: int) -> Array:
        half = random_half(candidates, rng_for(seed, "reference", "split", index // 2))
        return ~half if index % 2 else half

    def is_round(self, trained: Array) -> bool:
        return bool((trained[0] != trained[1]).all())
