"""Whether a target's scores are those of members and non-members, as its references know them."""

import numpy as np

from leakgauge_models.common import Array

_KOLMOGOROV = 1.63  # the distance, times √n, that 1% of samples exceed
# Allowed besides, since a reference plays the target with one round fewer to score it. That
# matters most where only one is left.
_ALLOWED = 0.1
_ALLOWED_WITH_TWO_ROUNDS = 0.15
_SHARES_OF_MEMBERS = np.linspace(0, 1, 101)
_LEVELS = np.linspace(0, 1, 201)


def distance_from_mixture(scores: Array, inside: Array, outside: Array) -> float:
    """Kolmogorov's distance from `scores` to the nearest mixture of the two other samples.

    The share of members is not known, so every share is tried.
    """
    cuts = np.quantile(np.r_[scores, inside, outside], _LEVELS, method="nearest")

    def cdf(sample: Array) -> Array:
        return np.searchsorted(np.sort(sample), cuts, side="right") / len(sample)

    shares = _SHARES_OF_MEMBERS[:, None]
    mixtures = shares * cdf(inside) + (1 - shares) * cdf(outside)
    return float(np.abs(mixtures - cdf(scores)).max(axis=1).min())


def is_mixture(scores: Array, inside: Array, outside: Array, rounds: int) -> bool:
    """Whether chance explains that distance. With a sample empty, nothing speaks against it."""
    if not (len(scores) and len(inside) and len(outside)):
        return True
    chance = _KOLMOGOROV * np.sqrt(1 / len(scores) + 1 / (len(inside) + len(outside)))
    allowed = _ALLOWED_WITH_TWO_ROUNDS if rounds == 2 else _ALLOWED
    return bool(distance_from_mixture(scores, inside, outside) <= chance + allowed)
