"""Points near each record, at which a model may show what it hides at the record itself."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leakgauge.common.nearest import fitted_embedding, nearest_records
from leakgauge_models.common import Array, digest
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.alterations import Alterations

POINTS = 8  # for each record
# A distilled model learns from records that lie between neighbours. Other distances, noise, and
# steps away from the neighbours identified about as many members.
_SHARE_OF_THE_WAY = 0.5


@dataclass(frozen=True, eq=False)
class NearPoints:
    """The points half-way from each record to its nearest others. No membership decides them."""

    records: Dataset
    neighbours: Array  # [N, POINTS]: rows of the records
    alterations: Alterations
    fingerprint: str

    def inputs(self, rows: Array, number: int, share: float = _SHARE_OF_THE_WAY) -> Array:
        """Gives these records, each moved a `share` of the way to its neighbour of this number."""
        own = self.records.inputs(rows)
        others = self.records.inputs(self.neighbours[rows, number])
        return self.alterations.blended(own, others, np.full(len(rows), share))


@lru_cache(maxsize=2)
def near_points(records: Dataset) -> NearPoints:
    """Finds the points, once for all the rehearsals of a run. It takes two records or more."""
    embedding = fitted_embedding(records)
    count = min(POINTS, len(records) - 1)
    rows, _ = nearest_records(records, embedding, count)
    rows = rows[:, np.arange(POINTS) % count]
    alterations = records.kind.alterations(records, embedding)
    return NearPoints(records, rows, alterations, digest(records.fingerprint, rows))
