"""Which queries match a training record, exactly or nearly."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import InputKind
from leakgauge_models.inputs.radii import (
    MATCH_AIM,
    MIN_ORDINARY,
    NEIGHBOURS,
    nearest,
    neighbour_ratios,
    ordinary_rows,
    public_size,
    radii_of,
    radius_for,
)
from leakgauge_service.monitor.neighbours import MAX_SCANNED, CellIndex, Index, Scan


class Matches(NamedTuple):
    """The rows of a request that match training records."""

    exact: Sequence[int]  # rows, in order
    near: Sequence[int]  # exact ones included
    # The first row that matches each record. The place past the last record stands for none.
    first_rows: dict[int, int]


NO_MATCHES = Matches((), (), {})


class TrainingRecords:
    """The distinct training records: a hash of each and, with ordinary data, a point and a radius.

    Everything else rests on the ordinary data, and on the power of two above the training set's
    size. So whether a query matches one record owes nothing to the other records.
    """

    measured_on = "monitor.ordinary_data"

    def __init__(
        self,
        kind: InputKind,
        training_set: Dataset,
        ordinary: Dataset | None,
        radius: float | None = None,
    ) -> None:
        self._kind = kind
        self._size = public_size(len(training_set))
        self._index: Index | None = None
        self.radius: float | None = None  # as a share of the distance to ordinary records
        # The share of ordinary queries that match: measured, and predicted from them alone.
        self.measured_share = self.predicted_share = 0.0
        self.ordinary_count = 0
        if ordinary is not None:
            ordinary = ordinary.take(ordinary_rows(len(ordinary)))
        if ordinary is None or len(ordinary) < MIN_ORDINARY:
            hashes = [hashed(self._coarse(batch)) for batch in training_set.batches()]
            self.hashes: Array = np.unique(np.concatenate(hashes))
        else:
            self._calibrate(training_set, ordinary, radius)
        self._places = {record: place for place, record in enumerate(self.hashes.tolist())}

    @property
    def weakness(self) -> str | None:
        """What the monitor loses because it has no ordinary data, or None if it has them."""
        if self.radius is None:
            return "only exact copies of training records match, so the least change hides one"
        return None

    def match(self, fingerprints: Array, inputs: Array | None = None) -> Matches:
        """Finds the matches. No Python runs for each, or many copies would show one by time."""
        coarse = np.ascontiguousarray(self._kind.coarsened(fingerprints))
        if len(coarse) == 1 and self._index is not None:
            return self._match_one(coarse, self._index)
        nobody = len(self.hashes)
        records = list(map(self._places.get, map(xxh3_64_intdigest, coarse), repeat(nobody)))
        exact = matched = np.array(records) < nobody
        # Backwards, so that an earlier row replaces a later one.
        first_rows = dict(zip(reversed(records), reversed(range(len(records))), strict=True))
        near = self._near(coarse, inputs)
        if near is not None:
            matched, first_near_rows = near
            matched |= exact
            first_rows |= {
                record: min(row, first_rows.get(record, row))
                for record, row in first_near_rows.items()
            }
        return Matches(exact.nonzero()[0].data, matched.nonzero()[0].data, first_rows)

    def _match_one(self, coarse: Array, index: Index) -> Matches:
        """Finds a lone query's matches. Its row is the first for each, so none need sorting out."""
        nobody = len(self.hashes)
        exact = self._places.get(xxh3_64_intdigest(coarse.data), nobody)
        near = index.records_near(self._embed(coarse))
        first_rows = dict.fromkeys([nobody, exact, *near], 0)
        # A range holds the row or nothing, and takes as long to make either way.
        return Matches(range(int(exact < nobody)), range(int(len(first_rows) > 1)), first_rows)

    def _near(self, coarse: Array, inputs: Array | None) -> tuple[Array, dict[int, int]] | None:
        """Finds the near matches, as `Index.within` gives them. None where none can be found."""
        return None if self._index is None else self._index.within(self._embed(coarse))

    def _coarse(self, inputs: Array) -> Array:
        return self._kind.coarsened(self._kind.fingerprints(inputs))

    def _calibrate(self, training_set: Dataset, ordinary: Dataset, radius: float | None) -> None:
        """Sets each record's radius, and estimates how often an honest query will match."""
        self._embed = self._kind.embedding(ordinary)
        self.hashes, points, _ = self._distinct(training_set)
        hashes, others, copies = self._distinct(ordinary)
        self.ordinary_count = len(ordinary)
        matched = np.isin(hashes, self.hashes)
        # How often ordinary records are copies of one another, scaled to the training set's size.
        unique = (copies == 1).sum() / len(ordinary)
        self.predicted_share = 1 - unique ** max(1, self._size / len(ordinary))
        self.radius = radius or radius_for(others, self._size)
        if self.radius and len(others) > NEIGHBOURS:
            distances, rows = nearest(points, others, NEIGHBOURS + 1)
            matched[rows[neighbour_ratios(distances) < self.radius]] = True
            radii = radii_of(distances, self.radius)
            if self._size > MAX_SCANNED:
                self._index = CellIndex(points, radii, others, self._size)
            else:
                self._index = Scan(points, radii, others)
            self.predicted_share += MATCH_AIM
        else:
            self.radius = None
        self.measured_share = copies[matched].sum() / len(ordinary)

    def _distinct(self, data: Dataset) -> tuple[Array, Array, Array]:
        """Returns the distinct records' hashes in order, their points, and the copies of each."""
        hashes = []
        points = []
        for batch in data.batches(256):
            coarse = self._coarse(batch)
            hashes.append(hashed(coarse))
            points.append(self._embed(coarse))
        distinct, first, copies = np.unique(
            np.concatenate(hashes), return_index=True, return_counts=True
        )
        return distinct, np.concatenate(points)[first], copies


def hashed(coarse: Array) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, np.ascontiguousarray(coarse)), np.uint64, len(coarse))
