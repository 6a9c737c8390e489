"""The randomness that DP-SGD's guarantee rests on: who is in each batch, and the noise."""

import math
import os
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from leakgauge_models.common import Array

_BITS = 52  # so that the middle of each interval of that width is an exact float64


class Noise(ABC):
    @abstractmethod
    def uniform(self, count: int) -> Array:
        """Draws [count] numbers between 0 and 1."""

    @abstractmethod
    def normal(self, like: Tensor) -> Tensor:
        """Draws standard normal numbers, with the tensor's shape and on its device."""


class SecretNoise(Noise):
    """For a model that will be released. Every draw is from the system's cryptographic generator.

    There is no seed or state to store, guess or work out from other draws.
    """

    def uniform(self, count: int) -> Array:
        whole = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(64 - _BITS)
        return np.asarray((whole + 0.5) / 2**_BITS)

    def normal(self, like: Tensor) -> Tensor:
        # In float64, so that the gaps between its values vanish when the noisy gradient is rounded
        # to float32. Such gaps can show what the noise was added to.
        shares = torch.from_numpy(self.uniform(like.numel())).to(like.device)
        return math.sqrt(2) * torch.erfinv(2 * shares - 1).view(like.shape)


class SeededNoise(Noise):
    """For references and trials, which stay beside the records and are to be repeatable.

    It protects nobody: whoever has the seed can take the noise out again.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def uniform(self, count: int) -> Array:
        return self._random.random(count)

    def normal(self, like: Tensor) -> Tensor:
        generator = torch.Generator(like.device).manual_seed(int(self._random.integers(2**63)))
        return torch.randn(like.shape, generator=generator, device=like.device)
