"""How close a query lies to a client's recent ones, in a small random projection."""

import math

import numpy as np

from leakgauge_models.common import Array, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ModelSpec
from leakgauge_service.monitor.tails import distance_for

DIMENSIONS = 32
# The threshold aims at half of the 0.1% bound on false alarms, and then keeps a margin.
_CALIBRATION_SHARE, _MARGIN = 0.0005, 0.75
_CALIBRATION_RECORDS = 10_000
_BLOCK, _DISTANCES_AT_ONCE = 64, 2**15  # which stay in the processor's cache
_NOT_EARLIER = np.where(np.tri(_BLOCK, k=-1), 0, np.inf).astype(np.float32)


class Projection:
    """Projects inputs to DIMENSIONS, keeping L2 distances of features scaled to [0, 1]."""

    def __init__(self, spec: ModelSpec, seed: int, ordinary: Dataset | None = None) -> None:
        self._kind, size = spec.kind, math.prod(spec.shape)
        ranged = spec if spec.low or ordinary is None else ordinary.spec
        low, high = np.broadcast_to(ranged.low or 0, size), np.broadcast_to(ranged.high or 1, size)
        matrix = rng_for(seed, "projection").normal(0, DIMENSIONS**-0.5, (size, DIMENSIONS))
        span = np.where(high > low, high - low, 1.0)
        self._matrix = (matrix / span[:, None]).astype(np.float32)
        # Centred points have small norms, which keeps float32 distances accurate.
        self._centre = ((low + high) / 2).astype(np.float32)

    def __call__(self, fingerprints: Array) -> Array:
        points: Array = self._kind.embed(fingerprints, self._centre) @ self._matrix
        # Values may lie far outside their range, and their squares must stay finite.
        return np.fmax(np.fmin(points, 1e6), -1e6).astype(np.float32, copy=False)


class Recent:
    """A ring of a client's latest projected queries."""

    def __init__(self, size: int) -> None:
        # A column is (-2p, |p|²), so that one product with (q, 1) gives |p - q|² - |q|².
        self._ring = np.empty((DIMENSIONS + 1, size), np.float32)
        self._size, self._added = size, 0

    def add(self, points: Array, near: float = 0) -> Array:
        """Each point's distance [rows] to the nearest earlier one, those of this batch included."""
        # Where that is below `near`, another distance below `near` may be given.
        squares = np.einsum("ij,ij->i", points, points)
        asking, stored = np.ones((2, len(points), DIMENSIONS + 1), np.float32)
        asking[:, :-1], stored[:, :-1], stored[:, -1] = points, -2 * points, squares
        step = min(_BLOCK, self._size)
        for block in (slice(at, at + step) for at in range(0, len(points), step)):
            squares[block] = self._add_block(asking[block], stored[block].T, near)
        return np.asarray(np.sqrt(squares))

    def _add_block(self, asking: Array, stored: Array, near: float) -> Array:
        count, squares = len(asking), stored[-1]
        within = asking @ stored + _NOT_EARLIER[:count, :count]
        nearest: Array = np.maximum(within.min(axis=1) + squares, 0)
        # A probe is settled by the last few queries, so looking at those first saves most work.
        far, end = np.flatnonzero(np.sqrt(nearest) >= near), self._added
        while len(far) and end > max(0, self._added - self._size):
            last = (end - 1) % self._size + 1
            width = min(_DISTANCES_AT_ONCE // len(far), last, end - self._added + self._size)
            earlier = (asking[far] @ self._ring[:, last - width : last]).min(axis=1)
            nearest[far] = np.minimum(nearest[far], np.maximum(earlier + squares[far], 0))
            far, end = far[np.sqrt(nearest[far]) >= near], end - width
        self._ring[:, np.arange(self._added, self._added + count) % self._size] = stored
        self._added += count
        return nearest


def calibrate(ordinary: Dataset, project: Projection, ring_size: int) -> float | None:
    """A distance that distinct ordinary records very rarely come within. None if too few are."""
    rows = rng_for(0, "calibration").permutation(len(ordinary))[:_CALIBRATION_RECORDS]
    recent = Recent(ring_size)
    parts = np.array_split(rows, math.ceil(len(rows) / 256))
    points = (project(ordinary.kind.fingerprints(ordinary.inputs(part))) for part in parts)
    distances = np.concatenate([recent.add(part) for part in points])
    distinct = distances[np.isfinite(distances) & (distances > _rounding_error(project, ordinary))]
    if len(distinct) < 100:
        return None
    # Few records fill only part of a ring, and a full one holds nearer neighbours.
    filled = np.minimum(np.arange(len(rows)), ring_size).mean() / ring_size
    return _MARGIN * distance_for(distinct, _CALIBRATION_SHARE * len(distinct) * filled)


def _rounding_error(project: Projection, ordinary: Dataset) -> float:
    """The distance below which the rounding error of an exact repeat could explain it."""
    norms = np.linalg.norm(project(ordinary.kind.fingerprints(ordinary.inputs(slice(256)))), axis=1)
    return 2 * float(np.sqrt(np.finfo(np.float32).eps) * norms.max())
