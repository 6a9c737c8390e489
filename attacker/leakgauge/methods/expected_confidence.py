"""Kernel regression of a model's outputs on records that it did not train on."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from leakgauge.methods.base import spread
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.tasks.classification import confidence_from_logits

_SAMPLE = 3000  # records that the kernel's features are fitted to
_MAX_FEATURES = 4096  # of a record. Of a larger one, every so many are kept
_COMPONENTS = 256  # of the PCA
_LANDMARKS = 500  # of the Nyström approximation
_WIDTH = 0.1  # the kernel's γ, times the points' total variance
_PENALTIES = (0.001, 0.01, 0.1, 1, 10)  # for the ridge regression to choose among


def kernel_features(samples: Sequence[Dataset]) -> Callable[[Dataset], Array]:
    """Fits a map from records to points whose products approximate a Gaussian kernel."""
    from sklearn.decomposition import PCA
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler

    parts = [data.take(spread(len(data), _SAMPLE // len(samples))) for data in samples]
    kind = parts[0].kind
    if kind.sketch_size:
        encoder: Callable[[Array], Array] | None = kind.sketches
    else:
        encoder = kind.encoder(np.concatenate([part.x for part in parts]))

    def numbers(data: Dataset) -> Array:
        """The records as rows of numbers. A column of zeros comes first, so that there is one."""
        rows = []
        for batch in data.batches(256):
            flat = (encoder(batch) if encoder else batch).reshape(len(batch), -1)
            step = max(1, math.ceil(flat.shape[1] / _MAX_FEATURES))
            rows.append(flat[:, ::step].copy())
        return np.concatenate([np.zeros((len(data), 1), "f4"), np.concatenate(rows)], axis=1)

    sample = np.concatenate([numbers(part) for part in parts])
    linear = make_pipeline(MinMaxScaler(), PCA(min(_COMPONENTS, *sample.shape), random_state=0))
    with np.errstate(invalid="ignore"):  # where no feature varies
        points = linear.fit_transform(sample).astype(float)
    gamma = _WIDTH / (points.var(axis=0).sum() or 1)
    landmarks = min(_LANDMARKS, len(points))
    kernel = Nystroem(gamma=gamma, n_components=landmarks, random_state=0).fit(points)
    return lambda data: np.asarray(kernel.transform(linear.transform(numbers(data)).astype(float)))


class ExpectedConfidence:
    """The mean and the deviation of φ for a non-member, as functions of the record.

    The mean comes from a regression of all classes' logits, since each non-member then teaches
    what every label would score.
    """

    def __init__(self, points: Array, replies: Array, labels: Array, floor: float) -> None:
        from sklearn.linear_model import GammaRegressor, RidgeCV

        if len(points) < 3:
            raise LeakgaugeError("quantile needs more known non-members that differ.")
        # A forest's exact 0, floored as a float's, would dwarf all its other votes.
        self._floor = max(floor, float(replies[replies > 0].min(initial=1)) / 2)
        self._logits = RidgeCV(_PENALTIES).fit(points, self._centred(replies))
        mean, excess = self._mean_and_excess(points, replies, labels)
        self._unit = float(mean.std()) or 1.0
        sizes = np.abs(excess) + 1e-6
        self._deviation = GammaRegressor(alpha=1).fit(self._hardness(mean), sizes)

    def excess(self, points: Array, replies: Array, labels: Array) -> Array:
        """(φ − mean) / mean absolute deviation [rows], from points [rows, d] and their replies."""
        mean, excess = self._mean_and_excess(points, replies, labels)
        return np.asarray(excess / self._deviation.predict(self._hardness(mean)))

    def _centred(self, replies: Array) -> Array:
        logits = np.log(np.maximum(replies.astype(float), self._floor))
        return np.asarray(logits - logits.mean(axis=1, keepdims=True))

    def _mean_and_excess(self, points: Array, replies: Array, labels: Array) -> tuple[Array, Array]:
        mean = confidence_from_logits(self._logits.predict(points), labels)
        return mean, confidence_from_logits(self._centred(replies), labels) - mean

    def _hardness(self, mean: Array) -> Array:
        return np.asarray(np.stack([mean, np.abs(mean)], axis=1) / self._unit)
