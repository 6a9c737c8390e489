"""Which queries match a training record, exactly or nearly."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge_models.common import Array, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import InputKind
from leakgauge_service.monitor.neighbours import MAX_SCANNED, CellIndex, Index, Scan, nearest
from leakgauge_service.monitor.tails import distance_for

MIN_ORDINARY, _MAX_ORDINARY = 100, 4096
_NEIGHBOURS = 4
_AIM = 0.003  # the share of ordinary queries that are to match nearly
# Past this radius, plain photographs match one another, which too few pairs are there to show.
_MAX_RADIUS, _AT_SIZE, _POWER = 0.4, 2**13, 4


class Matches(NamedTuple):
    exact: Sequence[int]  # rows, in order
    near: Sequence[int]  # exact ones included
    # The first row that matches each record. The place past the last record stands for none.
    first_rows: dict[int, int]


NO_MATCHES = Matches((), (), {})


class TrainingRecords:
    """The distinct training records: a hash of each and, with ordinary data, a point and a radius.

    All but those rests on the ordinary data, and on the power of two above the training set's size.
    """

    measured_on = "monitor.ordinary_data"

    def __init__(
        self,
        kind: InputKind,
        training_set: Dataset,
        ordinary: Dataset | None,
        radius: float | None = None,
    ) -> None:
        self._kind, self._size = kind, 1 << (len(training_set) - 1).bit_length()
        self._index: Index | None = None
        self.radius: float | None = None  # as a share of the distance to ordinary records
        # The share of ordinary queries that match: measured, and predicted from them alone.
        self.measured_share = self.predicted_share = 0.0
        self.ordinary_count = 0
        if ordinary is not None:
            ordinary = ordinary.take(
                rng_for(0, "ordinary").permutation(len(ordinary))[:_MAX_ORDINARY]
            )
        if ordinary is None or len(ordinary) < MIN_ORDINARY:
            hashes = [hashed(self._coarse(batch)) for batch in training_set.batches()]
            self.hashes: Array = np.unique(np.concatenate(hashes))
        else:
            self._calibrate(training_set, ordinary, radius)
        self._places = {each: place for place, each in enumerate(self.hashes.tolist())}

    @property
    def weakness(self) -> str | None:
        """What the want of ordinary data costs, if they are wanting."""
        if self.radius is None:
            return "only exact copies of training records match, so the least change hides one"
        return None

    def match(self, fingerprints: Array, inputs: Array | None = None) -> Matches:
        """Finds the matches. No Python runs for each, or many copies would show one by time."""
        coarse, nobody = np.ascontiguousarray(self._kind.coarsened(fingerprints)), len(self.hashes)
        records = [*map(self._places.get, map(xxh3_64_intdigest, coarse), repeat(nobody))]
        exact = matched = np.array(records) < nobody
        first_rows = dict(zip(reversed(records), reversed(range(len(records))), strict=True))
        if (near := self._near(coarse, inputs)) is not None:
            matched, nearly = near
            matched |= exact
            first_rows |= {at: min(row, first_rows.get(at, row)) for at, row in nearly.items()}
        return Matches(exact.nonzero()[0].data, matched.nonzero()[0].data, first_rows)

    def _near(self, coarse: Array, inputs: Array | None) -> tuple[Array, dict[int, int]] | None:
        return None if self._index is None else self._index.within(self._embed(coarse))

    def _coarse(self, inputs: Array) -> Array:
        return self._kind.coarsened(self._kind.fingerprints(inputs))

    def _calibrate(self, training_set: Dataset, ordinary: Dataset, radius: float | None) -> None:
        self._embed = self._kind.embedding(ordinary)
        self.hashes, points, _ = self._distinct(training_set)
        hashes, others, copies = self._distinct(ordinary)
        self.ordinary_count, matched = len(ordinary), np.isin(hashes, self.hashes)
        # A query is a copy of one of so many records, if an ordinary one is of one of the others.
        unique = (copies == 1).sum() / len(ordinary)
        self.predicted_share = 1 - unique ** max(1, self._size / len(ordinary))
        self.radius = radius or _radius_for(others, self._size)
        if self.radius and len(others) > _NEIGHBOURS:
            distances, rows = nearest(points, others, _NEIGHBOURS + 1)
            matched[rows[_ratios(distances) < self.radius]] = True
            radii = self.radius * distances[:, :_NEIGHBOURS].mean(axis=1)
            is_large = self._size > MAX_SCANNED
            self._index = (
                CellIndex(points, radii, others, self._size) if is_large else Scan(points, radii)
            )
            self.predicted_share += _AIM
        else:
            self.radius = None
        self.measured_share = copies[matched].sum() / len(ordinary)

    def _distinct(self, data: Dataset) -> tuple[Array, Array, Array]:
        """The distinct records' hashes in order, their points, and the copies of each."""
        coarse = map(self._coarse, data.batches(256))
        parts = zip(*((hashed(each), self._embed(each)) for each in coarse), strict=True)
        hashes, points = map(np.concatenate, parts)
        hashes, first, copies = np.unique(hashes, return_index=True, return_counts=True)
        return hashes, points[first], copies


def hashed(coarse: Array) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, np.ascontiguousarray(coarse)), np.uint64, len(coarse))


def _ratios(distances: Array) -> Array:
    """Each of a point's nearest ordinary records as a query: its distance over the others' mean."""
    others = (distances.sum(axis=1, keepdims=True) - distances) / _NEIGHBOURS
    return np.asarray(distances / np.maximum(others, 1e-12))


def _radius_for(ordinary: Array, size: int) -> float | None:
    """Lets ordinary records play the training set, and scales the result to `size` of them."""
    if len(ordinary) < MIN_ORDINARY // 2:
        return None
    ratios = _ratios(nearest(ordinary, ordinary, _NEIGHBOURS + 2)[0][:, 1:])
    if len(ratios := ratios[ratios > 1e-4]) < MIN_ORDINARY:
        return None
    most = _MAX_RADIUS * math.pow(min(1, _AT_SIZE / size), 1 / _POWER)
    return min(most, distance_for(ratios, _AIM * len(ordinary) ** 2 / size))
