"""Which training records a query lies within the radius of.

Whether a record is found depends on that record, the query and the ordinary data, and on no other
record. The block's privacy rests on that, which rules out a graph index and a search for the top k.
"""

import math
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.common import Array

MAX_SCANNED = 2**14  # records
_PAIRS_AT_ONCE, _LEADING_AXES = 2**19, 10
_CELLS_PROBED, _RECORDS_A_CELL = 2, 64


class Pairs(NamedTuple):
    """The queries and the records that match, in the order of the queries."""

    rows: list[int]
    records: list[int]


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
    """Compares a query with every record: on the leading axes, and then on all if need be."""

    def __init__(self, points: Array, radii: Array) -> None:
        self._points, self._squares = points, radii**2
        leading = points[:, :_LEADING_AXES]
        # The product of a column with (q, 1, |q|²) is r² − |p − q|².
        room = self._squares - np.vecdot(leading, leading)
        columns = np.column_stack([2 * leading, room, -np.ones_like(room)])
        self._columns = np.ascontiguousarray(columns.T, np.float32)

    def within(self, queries: Array) -> Pairs:
        asking = np.empty((len(queries), len(self._columns)), np.float32)
        leading = queries[:, :_LEADING_AXES]
        asking[:, :-2], asking[:, -2], asking[:, -1] = leading, 1, np.vecdot(leading, leading)
        count, found = len(self._points), Pairs([], [])
        step = max(1, _PAIRS_AT_ONCE // count)
        for start in range(0, len(asking), step):
            in_doubt = (asking[start : start + step] @ self._columns > 0).ravel()
            in_doubt[:2] = True  # numpy is quicker over one pair or none, and that would show
            rows, records = np.divmod(start * count + in_doubt.nonzero()[0], count)
            gaps = queries.take(rows, 0) - self._points.take(records, 0)
            are_within = (np.vecdot(gaps, gaps) < self._squares.take(records)).tolist()
            found.rows.extend(compress(rows.tolist(), are_within))
            found.records.extend(compress(records.tolist(), are_within))
        return found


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
        self._columns = np.vstack([-2 * centres.T, np.vecdot(centres, centres)])

    def within(self, queries: Array) -> Pairs:
        _faiss().omp_set_num_threads(1)  # for this thread, which would start a pool of its own
        # Faiss would find the cells one query at a time, which takes four times as long.
        distances, cells = _lifted(queries, 1) @ self._columns, []
        for _ in range(_CELLS_PROBED):
            cells.append(distances.argmin(axis=1))
            distances[np.arange(len(queries)), cells[-1]] = np.inf
        probed = np.column_stack(cells)
        ends, _, records = self._index.range_search_preassigned(
            _lifted(queries, 0), self._limit, probed, np.zeros(probed.shape, np.float32)
        )
        rows = np.repeat(np.arange(len(queries)), np.diff(ends.astype(int)))
        return Pairs(rows.tolist(), records.tolist())


def _lifted(points: Array, height: Array | float) -> Array:
    return np.column_stack([points, np.broadcast_to(height, len(points))]).astype(np.float32)


def _faiss() -> Any:
    import faiss

    return faiss
