"""Random streams that are independent for each purpose."""

import hashlib
import json

import numpy as np

from leakgauge_models.arrays import Array


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """One seed gives unrelated streams for, say, the target's split and a reference's."""
    key = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return np.random.default_rng(int.from_bytes(key, "little"))


def random_half(count: int, random: np.random.Generator) -> Array:
    """A mask [count] that is true for a random half."""
    return random.permutation(count) < count // 2
