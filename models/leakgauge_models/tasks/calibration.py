"""A curve that corrects a classifier's probabilities, and the fitting of one."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from leakgauge_models.common import Array, Settings

# Both penalties are in units of one record's loss, so they matter only where records are few.
_PENALTY_ON_OFFSETS = 0.5
_PENALTY_ON_SLOPE = 0.5
_SLOPES = (0.05, 20.0)
_TOLERANCE = 1e-12
_STEEPER = (1.0, 3.0)  # the factors by which a tilted curve may be steepened


class Curve(Settings):
    """Turns probabilities p into softmax(slope × ln(p + floor) + offsets).

    For two classes that is Platt's scaling. For more, it is a temperature and a bias for each.
    """

    slope: float = Field(gt=0)
    offsets: tuple[tuple[str, float], ...]  # each class's name, with its offset
    floor: float = Field(default=0.0, ge=0)  # for a model such as a forest, which can say 0
    tilt: float = 0.0  # what it was fitted with, so that it can be fitted again

    @classmethod
    def fit(
        cls, logits: Array, labels: Array, classes: Sequence[str], floor: float, tilt: float = 0.0
    ) -> Self:
        """Fits the curve to a model's logits [N, classes] on records that it did not train on.

        Each record is weighed by its class's share to the power of −`tilt`. So a tilt above 0
        makes the model name rare classes more often.
        """
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        logs = _floored_logs(logits, floor)
        is_label = np.eye(len(classes))[labels]
        weights = is_label.mean(axis=0)[labels] ** -tilt
        weights /= weights.mean()

        def loss_and_gradient(values: Array) -> tuple[float, Array]:
            slope, offsets = values[0], values[1:]
            fitted = log_softmax(slope * logs + offsets, axis=1)
            residuals = weights[:, None] * (np.exp(fitted) - is_label)
            loss = -weights @ (fitted * is_label).sum(axis=1)
            loss += _PENALTY_ON_SLOPE * (slope - 1) ** 2 / 2
            loss += _PENALTY_ON_OFFSETS * (offsets @ offsets) / 2
            by_slope = (residuals * logs).sum() + _PENALTY_ON_SLOPE * (slope - 1)
            by_offsets = residuals.sum(axis=0) + _PENALTY_ON_OFFSETS * offsets
            # A sum and not a mean, or the search would stop before rare classes had settled.
            return loss, np.r_[by_slope, by_offsets]

        start = np.r_[1.0, np.zeros(len(classes))]
        bounds = [_SLOPES, *[(None, None)] * len(classes)]
        best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=_TOLERANCE).x
        offsets = tuple(zip(classes, best[1:].round(3).tolist(), strict=True))
        return cls(slope=round(float(best[0]), 3), offsets=offsets, floor=floor, tilt=tilt)

    def steepened(self, logits: Array, labels: Array, classes: Sequence[str]) -> Self:
        """Steepens a tilted curve, as far as gives these records the best Brier score.

        A tilt raises a rare class's probability for every record. Steepening takes most of that
        back where the class is unlikely, and changes no record's likeliest class.
        """
        from scipy.optimize import minimize_scalar
        from scipy.special import softmax

        if not self.tilt:
            return self
        tilted = self.apply(logits, classes)
        is_label = np.eye(len(classes))[labels]

        def squared_error(factor: float) -> float:
            return float(((softmax(factor * tilted, axis=1) - is_label) ** 2).sum())

        factor = float(minimize_scalar(squared_error, bounds=_STEEPER, method="bounded").x)
        offsets = tuple((name, round(factor * offset, 3)) for name, offset in self.offsets)
        return self.changed(slope=round(factor * self.slope, 3), offsets=offsets)

    def offsets_of(self, classes: Sequence[str]) -> Array:
        """Gives the offsets in the order of these classes."""
        by_name = dict(self.offsets)
        return np.array([by_name[name] for name in classes])

    def apply(self, logits: Array, classes: Sequence[str]) -> Array:
        """Gives the calibrated logits [N, classes]."""
        return np.asarray(self.slope * _floored_logs(logits, self.floor) + self.offsets_of(classes))


def _floored_logs(logits: Array, floor: float) -> Array:
    """Gives ln(p + floor), where p is the softmax of the logits."""
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True, dtype=float)
    return np.asarray(np.logaddexp(logs, np.log(floor)) if floor else logs)
