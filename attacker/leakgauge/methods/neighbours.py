"""What a model's replies for a record's neighbours say about the record.

A model that is unusually confident about the neighbours is also so about the record, whether or not
that is a member. Knowing how much of its confidence they explain leaves a clearer trace of
membership.
"""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from leakgauge.common.nearest import fitted_embedding, nearest_records
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Task

NEIGHBOURS = 40
_CLOSEST = 3
_DISTANCE_RANKS = (0, 5)  # the neighbours whose distances show how crowded a record's place is
_MAX_KEPT = 2
# Every rehearsal of a run has the same records.
_kept: OrderedDict[tuple[str, str], "Neighbours"] = OrderedDict()


@dataclass(frozen=True)
class Neighbours:
    """Each candidate's nearest other candidates. They depend on no model and no membership."""

    weights: tuple[csr_array, ...]  # each [N, N], for one weighted sum over a record's neighbours
    distances: Array  # [N, 2]

    @classmethod
    def of(cls, data: Dataset, task: Task) -> "Neighbours":
        key = data.fingerprint, task.name
        if key not in _kept:
            _kept[key] = cls._found(data, task)
            if len(_kept) > _MAX_KEPT:
                _kept.popitem(last=False)
        return _kept[key]

    def features(self, excess: Array) -> Array:
        """Gives [N, 6], from how far a model's signals lie above the references' mean [N]."""
        return np.column_stack([*(weights @ excess for weights in self.weights), self.distances])

    @classmethod
    def _found(cls, data: Dataset, task: Task) -> "Neighbours":
        rows, distances = nearest_records(data, fitted_embedding(data), NEIGHBOURS)
        has_same_label = np.ones(rows.shape, bool)  # a residual has one meaning for every label
        if task.scores_classes:
            has_same_label = data.y[rows] == data.y[:, None]
        rank = np.arange(NEIGHBOURS)
        by_rank = 1 / (rank + 2)
        # Confidence in another label counts against the record's own.
        sign = np.where(has_same_label, 1, -1)
        weights = (
            by_rank * has_same_label,
            by_rank * ~has_same_label,
            sign / NEIGHBOURS,
            sign * (rank < _CLOSEST) / _CLOSEST,
        )
        return cls(tuple(_sparse(rows, each) for each in weights), distances[:, _DISTANCE_RANKS])


def have_neighbours(data: Dataset) -> bool:
    """Whether there are enough records, of a kind that has a distance."""
    return len(data) > NEIGHBOURS and not data.kind.is_compared_by_words


def _sparse(rows: Array, weights: Array) -> csr_array:
    """A matrix [N, N] with these weights [N, neighbours] at these rows [N, neighbours]."""
    starts = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    parts = weights.astype(np.float32).ravel(), rows.ravel(), starts
    matrix = csr_array(parts, shape=(len(rows), len(rows)), copy=True)
    matrix.eliminate_zeros()
    return matrix
