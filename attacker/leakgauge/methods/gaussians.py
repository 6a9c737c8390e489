"""LiRA's statistics, for any signal: one Gaussian for a record's IN values and one for its OUT."""

from typing import NamedTuple

import numpy as np

from leakgauge.references.reference_set import mean_where, sum_where
from leakgauge_models.common import Array

PRIOR_DEGREES = 8
_MIN_VARIANCE = 1e-6  # references that all agree must still give finite scores


class Pooled(NamedTuple):
    """The mean within-record variance."""

    inside: float
    outside: float


class Gaussian(NamedTuple):
    mean: Array  # [records]
    variance: Array

    def log_density(self, values: Array) -> Array:
        """The log density without its constant, which cancels in a ratio."""
        density: Array = -0.5 * ((values - self.mean) ** 2 / self.variance + np.log(self.variance))
        return density


def pool(signals: Array, trained: Array) -> Pooled:
    """Pools the variances of signals [references, records], where a record has two on a side."""
    found = []
    for side in (trained, ~trained):
        if (several := side.sum(axis=0) > 1).any():
            _, squares, degrees = _spread(*(a.compress(several, axis=1) for a in (signals, side)))
            found.append(float((squares / degrees).mean()))
    if not found:
        # One pair shows no spread within a record, so take that of the pair's difference.
        found = [float((mean_where(signals, trained) - mean_where(signals, ~trained)).var()) / 2]
    return Pooled(found[0], found[-1])


def fit(signals: Array, side: Array, pooled: float) -> Gaussian:
    """Fits the references in the mask `side`, with each variance shrunk towards the pooled one."""
    mean, squares, degrees = _spread(signals, side)
    variance = (squares + PRIOR_DEGREES * pooled) / (degrees + PRIOR_DEGREES)
    return Gaussian(mean, np.maximum(variance, _MIN_VARIANCE))


def _spread(signals: Array, side: Array) -> tuple[Array, Array, Array]:
    """Each record's mean, sum of squared deviations, and degrees of freedom."""
    mean = mean_where(signals, side)
    return mean, sum_where((signals - mean) ** 2, side), side.sum(axis=0) - 1


def likelihood_ratio(observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
    """ln N(observed; IN) − ln N(observed; OUT)."""
    densities = []
    for side, usual in zip((trained, ~trained), pooled, strict=True):
        mean, variance = fit(signals, side, usual)
        # A mean of n references adds 1/n to the variance. Taken against an even split, that widens
        # the side which has few.
        widening = (1 + 1 / side.sum(axis=0)) / (1 + 2 / len(side))
        densities.append(Gaussian(mean, variance * widening).log_density(observed))
    return np.asarray(densities[0] - densities[1])


def standard_score(observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
    """(observed − μ_out) / σ_out. Not passed through Φ, which would saturate into ties."""
    outside = fit(signals, ~trained, pooled.outside)
    return np.asarray((observed - outside.mean) / np.sqrt(outside.variance))
