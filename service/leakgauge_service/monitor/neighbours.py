"""Which training records a query lies within the radius of.

Whether a record is found depends on that record, the query and the ordinary data, and on no other
record. The block's privacy rests on that, which rules out a graph index and a search for the top k.
"""

import math
from typing import Any

import numpy as np

from leakgauge_models.common import Array

MAX_SCANNED = 2**14  # records
_PAIRS_AT_ONCE = 2**19
_CELLS_PROBED, _RECORDS_A_CELL = 3, 64


def nearest(points: Array, others: Array, count: int) -> tuple[Array, Array]:
    """The distances to each point's nearest others, and their rows, [points, count]."""
    if len(points) > MAX_SCANNED:
        squares, rows = _faiss().knn(points, others, count)
        return np.sqrt(squares.clip(0)), rows
    found, lengths = [], np.vecdot(others, others)
    for part in np.array_split(points, math.ceil(len(points) * len(others) / _PAIRS_AT_ONCE)):
        rows = np.argpartition(lengths - 2 * part @ others.T, count - 1, axis=1)[:, :count]
        found.append(rows)
    rows = np.concatenate(found)
    distances = np.linalg.norm(points[:, None] - others[rows], axis=2)
    order = np.argsort(distances, axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


class Scan:
    """Compares a query with every record."""

    def __init__(self, points: Array, radii: Array) -> None:
        # The product of a column with (q, 1, |q|²) is r² − |p − q|².
        room = radii**2 - np.vecdot(points, points)
        self._columns = np.vstack([2 * points.T, room, -np.ones_like(room)], dtype=np.float32)

    def within(self, queries: Array) -> tuple[Array, Array]:
        """The pairs that match, as rows of the queries and of the records."""
        asking = np.ones((len(queries), len(self._columns)), np.float32)
        asking[:, :-2], asking[:, -1] = queries, np.vecdot(queries, queries)
        count = self._columns.shape[1]
        step = max(1, _PAIRS_AT_ONCE // count)
        places = [
            start * count + np.flatnonzero(asking[start : start + step] @ self._columns > 0)
            for start in range(0, len(asking), step)
        ]
        return np.divmod(np.concatenate(places), count)


class CellIndex:
    """Compares a query with the records in its few nearest cells, about ordinary records."""

    def __init__(self, points: Array, radii: Array, ordinary: Array, size: int) -> None:
        faiss, width = _faiss(), points.shape[1] + 1
        centres = np.unique(ordinary[: size // _RECORDS_A_CELL], axis=0)
        self._cells = faiss.IndexFlatL2(width)
        self._cells.add(_lifted(centres, 0))
        # A further axis gives all records one radius: |p − q|² + (R² − r²) < R².
        self._limit = float(radii.max() ** 2)
        self._index = faiss.IndexIVFFlat(self._cells, width, len(centres))
        self._index.add(_lifted(points, np.sqrt((self._limit - radii**2).clip(0))))
        self._index.nprobe = _CELLS_PROBED

    def within(self, queries: Array) -> tuple[Array, Array]:
        """The pairs that match, as rows of the queries and of the records."""
        _faiss().omp_set_num_threads(1)  # for this thread, which would start a pool of its own
        ends, _, records = self._index.range_search(_lifted(queries, 0), self._limit)
        return np.repeat(np.arange(len(queries)), np.diff(ends.astype(int))), records


def _lifted(points: Array, height: Array | float) -> Array:
    return np.column_stack([points, np.broadcast_to(height, len(points))]).astype(np.float32)


def _faiss() -> Any:
    import faiss

    return faiss
