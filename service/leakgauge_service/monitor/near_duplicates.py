"""How close a query lies to a client's recent ones, in a small random projection."""

import math

import numpy as np

from leakgauge_models.common import Array, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.tails import distance_for
from leakgauge_models.tasks import ModelSpec

DIMENSIONS = 32
# The threshold aims at half of the 0.1% bound on false alarms, and then keeps a margin.
_CALIBRATION_SHARE = 0.0005
_MARGIN = 0.75
_CALIBRATION_RECORDS = 10_000
# Both are small enough to stay in the processor's cache.
_BLOCK = 64  # queries
_DISTANCES_AT_ONCE = 2**15
_BLOCK_OF_PROBES = 512  # of which at most _BLOCK need comparing
_LEADING_AXES = 9  # on which an ordinary query is already far from all the others
_IS_LEADING = np.arange(DIMENSIONS) < _LEADING_AXES
# A product with this sums a row over the leading axes, and over the rest.
_LEADING_OR_NOT = np.column_stack([_IS_LEADING, ~_IS_LEADING]).astype(np.float32)
_ONE = np.ones(1, np.float32)
_ENDS = slice(None, None, DIMENSIONS + 1)  # the first and the last of DIMENSIONS + 2 values
# Added to a block's distances, it leaves each query only those before it.
_NOT_EARLIER = np.where(np.tri(_BLOCK, k=-1), 0, np.inf).astype(np.float32)


class Projection:
    """Projects inputs to DIMENSIONS, keeping L2 distances of features scaled to [0, 1]."""

    def __init__(self, spec: ModelSpec, seed: int, ordinary: Dataset | None = None) -> None:
        self._kind = spec.kind
        size = spec.kind.sketch_size or math.prod(spec.shape)
        # The features' ranges are the model's, or the ordinary data's where it states none.
        ranged = spec if spec.low or ordinary is None else ordinary.spec
        low = np.broadcast_to(ranged.low or 0, size)
        high = np.broadcast_to(ranged.high or 1, size)
        matrix = rng_for(seed, "projection").normal(0, DIMENSIONS**-0.5, (size, DIMENSIONS))
        span = np.where(high > low, high - low, 1.0)
        self._matrix = (matrix / span[:, None]).astype(np.float32)
        # Centred points have small norms, which keeps float32 distances accurate.
        self._centre = ((low + high) / 2).astype(np.float32)
        if ordinary is not None and len(ordinary) > DIMENSIONS:
            # A rotation keeps distances, and puts most of them on the leading axes.
            points = self(self._kind.sketches(ordinary.inputs(slice(512))))
            _, _, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
            self._matrix @= axes.T

    def __call__(self, sketches: Array) -> Array:
        points: Array = self._kind.embed(sketches, self._centre) @ self._matrix
        # Values may lie far outside their range, and their squares must stay finite.
        return np.fmax(np.fmin(points, 1e6), -1e6).astype(np.float32, copy=False)


class Recent:
    """A ring of a client's latest projected queries."""

    def __init__(self, size: int) -> None:
        # A column is (|p|² on the leading axes, -2p, |p|² on the rest). Its product with (1, q, 1)
        # is |p - q|² - |q|², and that of the first rows is the same on the leading axes.
        self._ring = np.empty((DIMENSIONS + 2, size), np.float32)
        self._size = size
        self._added = 0
        self._is_searching = False  # most of the client's last request were near-duplicates

    def distances(self, points: Array) -> Array:
        """Adds points, and gives each one's distance to the nearest earlier one."""
        return np.asarray(np.sqrt(self._add(points, -np.inf).clip(0)))

    def rows_near(self, points: Array, near: float) -> list[int]:
        """Adds points, and gives the rows of those within `near` of an earlier one."""
        rows: list[int]
        if len(points) == 1:
            rows = [0] if self._add_one(points[0], near**2) else []
        else:
            rows = (self._add(points, near**2) < near**2).nonzero()[0].tolist()
        self._is_searching = 2 * len(rows) > len(points)
        return rows

    def _add_one(self, point: Array, limit: float) -> bool:
        """Adds a point, and says whether its squared distance to an earlier one is below `limit`.

        This takes half as many calls of NumPy as a block does, and those are most of its time.
        """
        asking = np.concatenate([_ONE, point, _ONE])
        on_leading, on_rest = ((point * point) @ _LEADING_OR_NOT).tolist()
        is_near = False
        if self._added:
            earlier = self._ring[:, : self._added]
            leading = asking[: _LEADING_AXES + 1] @ earlier[: _LEADING_AXES + 1]
            if float(leading.min()) + on_leading < limit:
                is_near = float((asking @ earlier).min()) + on_leading + on_rest < limit
        column = self._ring[:, self._added % self._size]
        np.multiply(asking, -2, out=column)
        column[0] = on_leading
        column[-1] = on_rest
        self._added += 1
        return is_near

    def _add(self, points: Array, limit: float) -> Array:
        """Adds points, and gives each one's squared distance to the nearest earlier one.

        With a finite `limit`, a result only shows on which side of the limit that distance lies.
        """
        asking, stored = np.empty((2, len(points), DIMENSIONS + 2), np.float32)
        asking[:, _ENDS] = 1
        asking[:, 1:-1] = points
        stored[:, 1:-1] = -2 * points
        stored[:, _ENDS] = (points * points) @ _LEADING_OR_NOT
        nearest = np.full(len(points), np.inf, np.float32)
        block = _BLOCK
        if self._is_searching:
            # A probe is often near the one just before it. Few may then be left to compare.
            steps = points[1:] - points[:-1]
            nearest[1:] = np.vecdot(steps, steps)
            if np.count_nonzero(nearest >= limit) <= _BLOCK:
                block = _BLOCK_OF_PROBES
        start = 0
        while start < len(points):
            at = self._added % self._size
            end = min(len(points), start + block, start + self._size - at)
            self._compare(asking[start:end], stored[start:end].T, nearest[start:end], limit)
            self._ring[:, at : at + end - start] = stored[start:end].T
            self._added += end - start
            start = end
        return nearest

    def _compare(self, asking: Array, stored: Array, nearest: Array, limit: float) -> None:
        """Compares a block's queries with one another and with the ring, to lower `nearest`."""
        count = len(asking)
        squares = stored[0] + stored[-1]  # |q|²
        end = self._added  # of the part of the ring that is yet to be searched
        if count <= _BLOCK:
            products = asking @ stored + _NOT_EARLIER[:count, :count]
            np.minimum(nearest, products.min(axis=1) + squares, out=nearest)
        else:
            far = (nearest >= limit).nonzero()[0]
            products = np.where(np.arange(count) < far[:, None], asking[far] @ stored, np.inf)
            nearest[far] = products.min(axis=1) + squares[far]
        in_doubt = nearest >= limit
        if end and limit > 0 and not self._is_searching:
            leading = asking[:, : _LEADING_AXES + 1] @ self._ring[: _LEADING_AXES + 1, :end]
            in_doubt &= leading.min(axis=1) + stored[0] < limit
        # A probe is settled by the last few queries, so looking at those first saves most work.
        far = in_doubt.nonzero()[0]
        while len(far) and end > max(0, self._added - self._size):
            last = (end - 1) % self._size + 1
            width = min(_DISTANCES_AT_ONCE // len(far), last, end - self._added + self._size)
            earlier = (asking[far] @ self._ring[:, last - width : last]).min(axis=1)
            nearest[far] = np.minimum(nearest[far], earlier + squares[far])
            far = far[nearest[far] >= limit]
            end -= width


def calibrate(ordinary: Dataset, project: Projection, ring_size: int) -> float | None:
    """Finds a distance that distinct records very rarely come within. None if they are too few."""
    rows = rng_for(0, "calibration").permutation(len(ordinary))[:_CALIBRATION_RECORDS]
    recent = Recent(ring_size)
    parts = np.array_split(rows, math.ceil(len(rows) / 256))
    points = (project(ordinary.kind.sketches(ordinary.inputs(part))) for part in parts)
    distances = np.concatenate([recent.distances(part) for part in points])
    distinct = distances[np.isfinite(distances) & (distances > _rounding_error(project, ordinary))]
    if len(distinct) < 100:
        return None
    # Few records fill only part of a ring, and a full one holds nearer neighbours.
    filled = np.minimum(np.arange(len(rows)), ring_size).mean() / ring_size
    return _MARGIN * distance_for(distinct, _CALIBRATION_SHARE * len(distinct) * filled)


def _rounding_error(project: Projection, ordinary: Dataset) -> float:
    """Returns the largest distance that rounding could give to an exact repeat."""
    norms = np.linalg.norm(project(ordinary.kind.sketches(ordinary.inputs(slice(256)))), axis=1)
    return 2 * float(np.sqrt(np.finfo(np.float32).eps) * norms.max())
