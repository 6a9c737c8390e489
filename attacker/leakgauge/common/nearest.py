"""Each record's nearest others, in the space in which the monitor looks for near copies."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.embeddings import Embedding

_EMBEDDING_SAMPLE = 2000
_MAX_SEARCHED = 4096  # records that are compared with one another


def fitted_embedding(data: Dataset) -> Embedding:
    """Fits that space to an evenly spread sample of the records."""
    count = min(len(data), _EMBEDDING_SAMPLE)
    # On busy cores, several threads are many times slower than one.
    with threadpool_limits(1):
        return data.kind.embedding(data.take(np.arange(count) * len(data) // count))


def nearest_records(data: Dataset, embedding: Embedding, count: int) -> tuple[Array, Array]:
    """Gives `nearest` of the records' places in that space."""
    kind = data.kind
    coarse = (kind.coarsened(kind.fingerprints(batch)) for batch in data.batches(256))
    with threadpool_limits(1):
        return nearest(np.concatenate([embedding(batch) for batch in coarse]), count)


def nearest(points: Array, count: int) -> tuple[Array, Array]:
    """Gives the rows of each point's nearest others, and their distances. Both are [N, count].

    Many points are first cut into cells, so that the time grows little faster than their number.
    A point at the edge of a cell then misses some neighbours, and gets the next nearest.
    """
    from sklearn.neighbors import NearestNeighbors

    rows = np.empty((len(points), count), np.int32)
    distances = np.empty(rows.shape)
    for cell in _cells(points, np.arange(len(points))):
        search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points[cell])
        distances[cell], places = search.kneighbors()
        rows[cell] = cell[places]
    return rows, distances


def _cells(points: Array, rows: Array) -> Iterator[Array]:
    """Halves the rows across their first principal axis, until each part is small."""
    if len(rows) <= _MAX_SEARCHED:
        yield rows
        return
    centred = points[rows] - points[rows].mean(axis=0)
    _, axes = np.linalg.eigh(centred.T @ centred)
    along = np.argsort(centred @ axes[:, -1], kind="stable")
    for half in np.array_split(rows[along], 2):
        yield from _cells(points, half)
