"""Which training records a query lies within the radius of.

Whether a record is found depends on that record, the query and the ordinary data, and on no other
record. The block's privacy rests on that, which rules out a graph index and a search for the top k.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from leakgauge_models.common import Array

MAX_SCANNED = 2**14  # records
_PAIRS_AT_ONCE = 2**19
_LEADING_AXES = 10
_SLABS = 4
_PAIRS_A_QUERY = 3
_CELLS_PROBED = 2
_RECORDS_A_CELL = 64


class Index(ABC):
    """Holds `count` training records, each a point with a radius of its own."""

    def __init__(self, count: int, rows_at_once: int) -> None:
        self._count = count
        self._rows_at_once = rows_at_once

    def within(self, queries: Array) -> tuple[Array, dict[int, int]]:
        """Returns a mask of the queries that match, and the first query that matches each record.

        The place past the last record may be among those, and stands for none.
        """
        matched = np.empty(len(queries), bool)
        first_rows: dict[int, int] = {}
        # Parts and pairs go backwards, so that an earlier query replaces a later one.
        for start in reversed(range(0, len(queries), self._rows_at_once)):
            part = queries[start : start + self._rows_at_once]
            rows, records = self._pairs(part)
            match_counts = np.bincount(rows, weights=records < self._count, minlength=len(part))
            matched[start : start + len(part)] = match_counts
            pairs = zip(records[::-1].tolist(), (start + rows[::-1]).tolist(), strict=True)
            first_rows.update(pairs)
        return matched, first_rows

    def records_near(self, query: Array) -> list[int]:
        """Lists the records that one query [1, axes] matches, among places that stand for none."""
        _, records = self._pairs(query)
        places: list[int] = records.tolist()
        return places

    @abstractmethod
    def _pairs(self, queries: Array) -> tuple[Array, Array]:
        """Pairs rows with the records that they match, by row. Further pairs name no record."""


def _padded(values: Array, queries: int, blank: int) -> Array:
    """Gives each query room for a few pairs, so that a match adds no work."""
    padded = np.full(max(len(values), _PAIRS_A_QUERY * queries), blank)
    padded[: len(values)] = values
    return padded


class Scan(Index):
    """Compares a query with every record in reach: on the leading axes, and on all if need be.

    Space is cut into slabs along one axis, at quantiles of the ordinary records. A slab has each
    record whose radius reaches into it. All are filled to one size, so all take the same time.
    """

    def __init__(self, points: Array, radii: Array, ordinary: Array) -> None:
        self._points = points
        self._squares = radii**2
        self._axis = int(ordinary.std(axis=0).argmax())
        shares = np.arange(1, _SLABS) / _SLABS
        self._cuts = np.quantile(ordinary[:, self._axis], shares).astype(np.float32)
        self._slabs = _records_by_slab(points[:, self._axis], radii, self._cuts)
        super().__init__(len(points), _PAIRS_AT_ONCE // self._slabs.shape[1])

        leading = points[:, :_LEADING_AXES]
        # The product of a column with (q, 1, |q|²) is r² − |p − q|².
        room = self._squares - np.vecdot(leading, leading)
        columns = np.column_stack([2 * leading, room, -np.ones_like(room)])
        self._columns = [np.ascontiguousarray(columns[slab].T, np.float32) for slab in self._slabs]

    def records_near(self, query: Array) -> list[int]:
        slab = self._cuts.searchsorted(query[0, self._axis])
        columns = _marked_pairs(_asking(query) @ self._columns[slab] > 0)
        places: list[int] = self._confirmed(query, self._slabs[slab].take(columns)).tolist()
        return places

    def _pairs(self, queries: Array) -> tuple[Array, Array]:
        slabs = self._cuts.searchsorted(queries[:, self._axis])
        order = slabs.argsort()
        asking = _asking(queries)[order]
        products = np.empty((len(queries), self._slabs.shape[1]), np.float32)
        start = 0
        for slab, count in enumerate(np.bincount(slabs).tolist()):
            part = slice(start, start + count)
            np.matmul(asking[part], self._columns[slab], out=products[part])
            start += count
        in_doubt = (products > 0)[order.argsort()]  # in the queries' own order again
        rows, columns = np.divmod(_marked_pairs(in_doubt), in_doubt.shape[1])
        return rows, self._confirmed(queries.take(rows, 0), self._slabs[slabs[rows], columns])

    def _confirmed(self, queries: Array, records: Array) -> Array:
        """Gives each record that its query matches on all axes, and no record for the others."""
        gaps = queries - self._points.take(records, 0)
        return np.where(np.vecdot(gaps, gaps) < self._squares.take(records), records, self._count)


def _asking(queries: Array) -> Array:
    """Gives (q, 1, |q|²) for each query's leading axes q."""
    leading = queries[:, :_LEADING_AXES]
    asking = np.empty((len(queries), leading.shape[1] + 2), np.float32)
    asking[:, :-2] = leading
    asking[:, -2] = 1
    asking[:, -1] = np.vecdot(leading, leading)
    return asking


def _marked_pairs(marks: Array) -> Array:
    """Lists the flat places of the marks [queries, records], padded with the last place."""
    flat = marks.ravel()
    flat[-1] = True  # or numpy would end its scan early where none match
    return _padded(flat.nonzero()[0], len(marks), len(flat) - 1)


def _records_by_slab(positions: Array, radii: Array, cuts: Array) -> Array:
    """Lists the records that reach into each slab, and then the next nearest, [slabs, records]."""
    lows = np.append(-np.inf, cuts)[:, None]
    highs = np.append(cuts, np.inf)[:, None]
    # With a margin, so that rounding cannot make one record's match depend on the slabs' size.
    gaps = np.maximum(lows - positions, positions - highs) - 1.001 * radii
    size = (gaps <= 0).sum(axis=1).max()
    return np.argsort(gaps, axis=1)[:, :size].copy()


class CellIndex(Index):
    """Compares a query with the records in its nearest cells, whose centres are ordinary ones."""

    def __init__(self, points: Array, radii: Array, ordinary: Array, size: int) -> None:
        faiss = _faiss()
        width = points.shape[1] + 1
        centres = np.unique(ordinary[: size // _RECORDS_A_CELL], axis=0)
        super().__init__(len(points), _PAIRS_AT_ONCE // len(centres))
        self._cells = faiss.IndexFlatL2(width)
        self._cells.add(_lifted(centres, 0))
        # A further axis gives all records one radius: |p − q|² + (R² − r²) < R². Were R the largest
        # r, one record would change how all the others round.
        self._limit = float(np.vecdot(ordinary, ordinary).max())
        self._index = faiss.IndexIVFFlat(self._cells, width, len(centres))
        self._index.add(_lifted(points, np.sqrt((self._limit - radii**2).clip(0))))
        self._index.nprobe = _CELLS_PROBED
        self._columns = np.vstack([-2 * centres.T, np.vecdot(centres, centres)])

    def _pairs(self, queries: Array) -> tuple[Array, Array]:
        _faiss().omp_set_num_threads(1)  # for this thread, which would start a pool of its own
        # Faiss would find the cells one query at a time, which takes four times as long.
        count = len(queries)
        distances = _lifted(queries, 1) @ self._columns
        cells = []
        for _ in range(_CELLS_PROBED):
            cells.append(distances.argmin(axis=1))
            distances[np.arange(count), cells[-1]] = np.inf
        probed = np.column_stack(cells)
        ends, _, records = self._index.range_search_preassigned(
            _lifted(queries, 0), self._limit, probed, np.zeros(probed.shape, np.float32)
        )
        rows = np.repeat(np.arange(count), np.diff(ends.astype(int)))
        return _padded(rows, count, count - 1), _padded(records, count, self._count)


def _lifted(points: Array, height: Array | float) -> Array:
    """Gives points one more axis, on which they lie at this height."""
    return np.column_stack([points, np.broadcast_to(height, len(points))]).astype(np.float32)


def _faiss() -> Any:
    import faiss

    return faiss
