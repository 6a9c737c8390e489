"""Shares one (ε, δ) among the private EBMs of a model, and between each one's bins and scores.

All of an EBM's noise is Gaussian, so its privacy is one number μ, and the squares of μ add up
exactly (Dong, Roth and Su, 2022). interpret adds the ε of its two stages, which wastes some budget.
So it is given the ε that makes its noise just what the whole model needs.
"""

import math

from leakgauge_models.training.privacy import Privacy

_STAGE_DELTA = 5e-6  # interpret gives each stage half of its δ
_MAX_STAGE_EPSILON = 16.0  # beyond this, interpret's own arithmetic loses its precision
_MARGIN = 0.999  # for the tolerance of both searches for a root


def interpret_budget(privacy: Privacy, models: int, bin_share: float) -> dict[str, float]:
    """Gives interpret's settings for each of so many EBMs, which together keep to `privacy`."""
    own_mu = _MARGIN * gaussian_mu(privacy) / math.sqrt(models)
    for_bins = _stage_epsilon(own_mu * math.sqrt(bin_share))
    for_scores = _stage_epsilon(own_mu * math.sqrt(1 - bin_share))
    return {
        "epsilon": for_bins + for_scores,
        "delta": 2 * _STAGE_DELTA,
        "bin_budget_frac": for_bins / (for_bins + for_scores),
    }


def gaussian_mu(privacy: Privacy) -> float:
    """The largest μ that keeps to `privacy`. The noise is inversely proportional to it."""
    from scipy.optimize import brentq

    return float(brentq(lambda mu: _delta(privacy.epsilon, mu) - privacy.delta, 1e-9, 1000))


def _stage_epsilon(mu: float) -> float:
    """The ε from which interpret works out this μ, or a smaller one if μ is very large."""
    from scipy.optimize import brentq

    if _delta(_MAX_STAGE_EPSILON, mu) > _STAGE_DELTA:
        return _MAX_STAGE_EPSILON
    return float(brentq(lambda epsilon: _delta(epsilon, mu) - _STAGE_DELTA, 0, _MAX_STAGE_EPSILON))


def _delta(epsilon: float, mu: float) -> float:
    """The least δ for which a μ-GDP mechanism is (ε, δ)-private. It is their Corollary 1."""
    from scipy.special import log_ndtr

    first = log_ndtr(mu / 2 - epsilon / mu)
    second = epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    return math.exp(first) - math.exp(second)
