"""Random streams that are independent for each purpose."""

import hashlib
import json
import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.errors import LeakgaugeError

_TWISTER_WORDS = 624  # of 32 bits, in the state of a Mersenne Twister
_TORCH_HEADER_WORDS = 3  # torch stores each word in 64 bits, after its seed and its position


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
    python_state = random.getstate()
    numpy_state = np.random.get_state()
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


@contextmanager
def secret_generators() -> Iterator[None]:
    """Fills the global generators' whole state from the system, and puts them back afterwards.

    A secret seed would not do: torch and numpy keep 32 bits of one, and all of those can be tried.
    """
    import torch

    with preserving_generators():
        random.seed(secrets.randbits(32 * _TWISTER_WORDS))
        np.random.seed(_secret_words())
        seed = secrets.randbits(64)  # a GPU's generator takes no more
        torch.manual_seed(seed)
        state = torch.get_rng_state()
        words = state.numpy().view(np.uint64)[_TORCH_HEADER_WORDS:][:_TWISTER_WORDS]
        if words[0] != seed % 2**32:
            raise LeakgaugeError(
                f"leakgauge cannot give the generator of torch {torch.__version__} a secret state. "
                "Install an earlier torch, or a later leakgauge."
            )
        words[:] = _secret_words()
        torch.set_rng_state(state)
        yield


def _secret_words() -> Array:
    return np.frombuffer(secrets.token_bytes(4 * _TWISTER_WORDS), np.uint32)
