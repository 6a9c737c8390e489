"""LiRA's statistics, for any signal: one Gaussian for a record's IN values and one for its OUT.

Throughout, `observed` [records] holds the target's signals, `signals` [references, records] the
references', and `trained` [references, records] is true where a reference is IN for a record.
"""

from typing import NamedTuple

import numpy as np

from leakgauge.references.reference_set import mean_where, sum_where
from leakgauge_models.common import Array

PRIOR_DEGREES = 8  # the weight of the pooled variance in a record's own
_MIN_VARIANCE = 1e-6  # references that all agree must still give finite scores


class Pooled(NamedTuple):
    """The mean over records of the variance among their IN references, and among their OUT."""

    inside: float
    outside: float


class Gaussian(NamedTuple):
    mean: Array  # [records]
    variance: Array  # [records]

    def log_density(self, values: Array) -> Array:
        """The log density without its constant, which cancels in a ratio."""
        density: Array = -0.5 * ((values - self.mean) ** 2 / self.variance + np.log(self.variance))
        return density


def pool(signals: Array, trained: Array) -> Pooled:
    """Pools the variances of the records that have two or more references on a side."""
    variances = []
    for side in (trained, ~trained):
        several = side.sum(axis=0) > 1
        if several.any():
            _, squares, degrees = _spread(
                signals.compress(several, axis=1), side.compress(several, axis=1)
            )
            variances.append(float((squares / degrees).mean()))
    if not variances:
        # One pair shows no spread within a record, so take that of the pair's difference.
        difference = mean_where(signals, trained) - mean_where(signals, ~trained)
        variances = [float(difference.var()) / 2]
    # If only one side has a variance, it serves for both.
    return Pooled(inside=variances[0], outside=variances[-1])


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
    """ln Λ = ln N(observed; μ_in, σ²_in) − ln N(observed; μ_out, σ²_out), [records]."""
    inside = _predictive(signals, trained, pooled.inside)
    outside = _predictive(signals, ~trained, pooled.outside)
    return np.asarray(inside.log_density(observed) - outside.log_density(observed))


def _predictive(signals: Array, side: Array, pooled: float) -> Gaussian:
    """The Gaussian of a further model on this side."""
    mean, variance = fit(signals, side, pooled)
    # A mean of n references adds 1/n to the variance. Taken against an even split, that widens the
    # side which has few.
    widening = (1 + 1 / side.sum(axis=0)) / (1 + 2 / len(side))
    return Gaussian(mean, variance * widening)


def standard_score(observed: Array, signals: Array, trained: Array, pooled: Pooled) -> Array:
    """(observed − μ_out) / σ_out, [records]. Passing it through Φ would saturate into ties."""
    outside = fit(signals, ~trained, pooled.outside)
    return np.asarray((observed - outside.mean) / np.sqrt(outside.variance))
