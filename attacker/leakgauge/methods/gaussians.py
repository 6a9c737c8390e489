"""LiRA's statistics, for any signal: one Gaussian for a record's IN values and one for its OUT."""

from typing import NamedTuple

import numpy as np

from leakgauge.references.reference_set import in_and_out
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
        """Without the constant, which cancels in a ratio."""
        density: Array = -0.5 * ((values - self.mean) ** 2 / self.variance + np.log(self.variance))
        return density


def pool(signals: Array, trained: Array) -> Pooled:
    """Both arguments are [references, records]."""
    inside, outside = in_and_out(signals, trained)
    if len(inside) == 1:
        # One pair shows no spread within a record, so take that of the pair's difference.
        shared = float((inside - outside).var()) / 2
        return Pooled(shared, shared)
    return Pooled(*(float(side.var(axis=0, ddof=1).mean()) for side in (inside, outside)))


def fit(side: Array, pooled: float) -> Gaussian:
    """From [pairs, records], with each variance shrunk towards the pooled one."""
    mean = side.mean(axis=0)
    squares = ((side - mean) ** 2).sum(axis=0)
    variance = (squares + PRIOR_DEGREES * pooled) / (len(side) - 1 + PRIOR_DEGREES)
    return Gaussian(mean, np.maximum(variance, _MIN_VARIANCE))


def likelihood_ratio(observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
    """ln N(observed; IN) − ln N(observed; OUT)."""
    inside, outside = map(fit, in_and_out(signals, trained), pooled)
    ratio: Array = inside.log_density(observed) - outside.log_density(observed)
    return ratio


def standard_score(observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
    """(observed − μ_out) / σ_out. Not passed through Φ, which would saturate into ties."""
    outside = fit(in_and_out(signals, trained)[1], pooled.outside)
    score: Array = (observed - outside.mean) / np.sqrt(outside.variance)
    return score
