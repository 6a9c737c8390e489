"""Random streams that are independent for each purpose."""

import hashlib
import json
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from leakgauge_models.common.arrays import Array


def rng_for(seed: int, *purpose: str | int) -> np.random.Generator:
    """A generator for one purpose, which is unrelated to the same seed's others."""
    key = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return np.random.default_rng(int.from_bytes(key, "little"))


def random_half(count: int, generator: np.random.Generator) -> Array:
    """A mask [count] that is true for a random half."""
    return generator.permutation(count) < count // 2


@contextmanager
def preserving_generators(seed: int | None = None) -> Iterator[None]:
    """Puts the global generators back as they were. With `seed`, they are seeded meanwhile."""
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Asking a GPU for its state would start CUDA, so only those in use are asked.
    gpus = range(torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus) if torch else nullcontext():
            if seed is not None:
                random.seed(seed)
                np.random.seed(seed)
                if torch:
                    torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
