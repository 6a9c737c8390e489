"""What a service reveals of a model's output. The client passes its references through it too."""

import numpy as np
from pydantic import Field

from leakgauge_models.common import Array, Settings


class Disclosure(Settings):
    """A policy on what replies reveal. Its steps apply in the order of the fields."""

    noise: float = Field(default=0.0, ge=0, le=1e6)
    temperature: float = Field(default=1.0, ge=1e-6, le=1e6)
    top_k: int | None = Field(default=None, ge=1, le=2**31)
    decimals: int | None = Field(default=None, ge=0, le=7)
    label_only: bool = False

    @property
    def is_full(self) -> bool:
        """Whether replies are the model's exact outputs."""
        return self == _FULL

    @property
    def floor(self) -> float:
        """What stands in for a probability that was served as 0."""
        if self.decimals is not None:
            return 0.5 * 10.0**-self.decimals
        return float(np.finfo(np.float32).smallest_subnormal)

    def __str__(self) -> str:
        steps = self.model_dump(exclude_defaults=True)
        shown = {step: "true" if value is True else f"{value:g}" for step, value in steps.items()}
        return ", ".join(f"{step} = {value}" for step, value in shown.items()) or "full scores"

    def labels(self, logits: Array, random: np.random.Generator) -> Array:
        """Discloses each row's likeliest class, after the noise."""
        return np.asarray(self.noisy(logits, random).argmax(axis=1))

    def probabilities(self, logits: Array, random: np.random.Generator) -> Array:
        """Discloses float32 probabilities. Hidden classes are 0, and rows are not rescaled."""
        return self.shares(self.noisy(logits, random))

    def shares(self, noisy: Array) -> Array:
        """Applies the steps that come after the noise."""
        scaled = noisy / self.temperature
        weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
        shares: Array = weights / weights.sum(axis=1, keepdims=True)
        if self.top_k is not None:
            hidden = np.argsort(-scaled, axis=1, kind="stable")[:, self.top_k :]
            np.put_along_axis(shares, hidden, 0.0, axis=1)
        shares = self.rounded(shares)
        if self.label_only:
            shares = np.arange(shares.shape[1]) == scaled.argmax(axis=1, keepdims=True)
        return shares.astype(np.float32)

    def rounded(self, values: Array) -> Array:
        """Applies the step `decimals` alone."""
        return values if self.decimals is None else values.round(self.decimals)

    def noisy(self, logits: Array, random: np.random.Generator) -> Array:
        """Applies the step `noise` alone, and gives float64."""
        exact = logits.astype(np.float64)
        return exact + random.normal(0, self.noise, logits.shape) if self.noise else exact


_FULL = Disclosure()
