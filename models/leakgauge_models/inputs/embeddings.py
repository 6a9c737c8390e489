"""Maps from records to points that lie close together for a record and its altered copy.

Each is fitted on ordinary records alone, and takes coarsened fingerprints.
"""

from collections.abc import Callable

import numpy as np

from leakgauge_models.common import Array

Embedding = Callable[[Array], Array]  # gives float32 [rows, at most DIMENSIONS]
DIMENSIONS = 32
_RECORDS_A_DIMENSION = 8  # with fewer, the components would describe those very records
_MIN_SIDE = 32
_MAX_LEVELS = 64


class ImageEmbedding:
    """An image's direction in the principal components, whatever its brightness and contrast."""

    def __init__(self, ordinary: Array) -> None:
        self._shrink = [max(1, side // _MIN_SIDE) for side in ordinary.shape[2:]]
        pixels = self._pixels(ordinary)
        pixels -= pixels.mean(axis=1, keepdims=True)
        axes = principal_axes(_unit(pixels))
        self._axes = axes - axes.mean(axis=0)  # which takes each image's mean off

    def __call__(self, images: Array) -> Array:
        # Scaled after the projection, so that the noise which it drops does not shorten the rest.
        return _unit(self._pixels(images) @ self._axes)

    def seen_part(self, differences: Array) -> Array:
        """The part of some differences between images that lies along the components."""
        count, channels, height, width = differences.shape
        down, across = self._shrink
        seen = self._pixels(differences) @ self._axes @ self._axes.T
        patches = seen.reshape(count, channels, height // down, width // across)
        if down * across == 1:
            return np.asarray(patches)
        enlarged = patches.repeat(down, axis=2).repeat(across, axis=3)
        return np.pad(enlarged, [(0, 0), (0, 0), (0, height % down), (0, width % across)])

    def _pixels(self, images: Array) -> Array:
        """Flattens images, after shrinking large ones by the mean of each patch."""
        count, channels, height, width = images.shape
        down, across = self._shrink
        if down * across > 1:
            cropped = images[:, :, : height - height % down, : width - width % across]
            patches = cropped.reshape(count, channels, height // down, down, -1, across)
            images = patches.mean(axis=(3, 5), dtype=np.float32)
        return images.reshape(count, -1).astype(np.float32)


class FeatureEmbedding:
    """Standardised numbers and one-hot text, in the principal components where they are many."""

    def __init__(self, ordinary: Array, is_text: Array | None = None) -> None:
        values = ordinary.reshape(len(ordinary), -1)
        is_text = np.zeros(values.shape[1], bool) if is_text is None else is_text
        self._numeric = np.flatnonzero(~is_text)
        numbers = np.ma.masked_invalid(values[:, self._numeric].astype(np.float64))
        self._mean = numbers.mean(axis=0).filled(0)
        deviation = numbers.std(axis=0).filled(0)
        self._deviation = np.where(deviation > 0, deviation, 1)
        self._with_gaps = self._numeric[np.ma.getmaskarray(numbers).any(axis=0)]
        levels = [
            (column, level)
            for column in np.flatnonzero(is_text)
            for level in _commonest(values[:, column])
        ]
        self._level_columns = np.array([column for column, _ in levels], int)
        self._levels = np.array([level for _, level in levels], values.dtype)
        features = self._features(ordinary)
        self._centre = features.mean(axis=0)
        is_wide = features.shape[1] > DIMENSIONS
        self._axes = principal_axes(features - self._centre) if is_wide else None

    def __call__(self, records: Array) -> Array:
        points: Array = self._features(records) - self._centre
        return points if self._axes is None else points @ self._axes

    def _features(self, records: Array) -> Array:
        values = records.reshape(len(records), -1)
        # arcsinh keeps a far value from drowning all the others.
        numbers = np.arcsinh((values[:, self._numeric] - self._mean) / self._deviation)
        gaps = np.isnan(values[:, self._with_gaps])
        one_hot = values[:, self._level_columns] == self._levels
        return np.concatenate([np.nan_to_num(numbers), gaps, one_hot], axis=1, dtype=np.float32)


def principal_axes(rows: Array) -> Array:
    """The leading right singular vectors, [features, at most DIMENSIONS]."""
    from scipy.sparse.linalg import svds

    count = min(DIMENSIONS, max(1, len(rows) // _RECORDS_A_DIMENSION))
    if count >= min(rows.shape) or not rows.any():
        return np.eye(rows.shape[1], count, dtype=np.float32)
    _, values, axes = svds(rows, count, v0=np.cos(np.arange(min(rows.shape))))
    return np.ascontiguousarray(axes[np.argsort(-values)].T, np.float32)


def _unit(points: Array) -> Array:
    """Scales rows to length 1. One shorter than a step of one pixel is blank, and stays short."""
    return np.asarray(points / np.maximum(np.sqrt(np.vecdot(points, points)), 1)[:, None])


def _commonest(column: Array) -> Array:
    levels, counts = np.unique(column, return_counts=True)
    return np.asarray(levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
