"""How searches ended."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from leakgauge_models.common import Array


class Ending(IntEnum):
    UNFINISHED = 0  # the queries ran out
    MISCLASSIFIED = 1  # the model was wrong about the record itself
    SUCCEEDED = 2
    CAPPED = 3  # it reached its most iterations
    NO_START = 4  # it found no misclassified point to start from


class SearchOutcome(NamedTuple):
    """How one record's search ended."""

    count: int  # type: ignore[assignment]  # 0 if already misclassified, the cap + 1 on failure
    ending: Ending
    distance: float = 0.0
    trace: Sequence[float] = ()  # the distance after each iteration, where a search has one
    margin: float = 0.0  # what was left to go at the cap: φ, or the distance beyond the goal


MISCLASSIFIED = SearchOutcome(0, Ending.MISCLASSIFIED)


class SearchOutcomes(NamedTuple):
    """The outcomes of many records' searches, as columns. The fields' names are stored."""

    counts: Array
    endings: Array
    distances: Array
    traces: Array  # [records, trace_length], NaN after a search ended
    margins: Array

    @classmethod
    def blank(cls, records: int, trace_length: int) -> "SearchOutcomes":
        return cls(
            counts=np.zeros(records, int),
            endings=np.zeros(records, np.int8),
            distances=np.zeros(records),
            traces=np.full((records, trace_length), np.nan, np.float32),
            margins=np.zeros(records),
        )

    @classmethod
    def joined(cls, parts: Sequence["SearchOutcomes"]) -> "SearchOutcomes":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def put(self, row: int, outcome: SearchOutcome) -> None:
        self.counts[row] = outcome.count
        self.endings[row] = outcome.ending
        self.distances[row] = outcome.distance
        self.traces[row, : len(outcome.trace)] = outcome.trace
        self.margins[row] = outcome.margin

    def take(self, rows: Array | slice) -> "SearchOutcomes":
        return SearchOutcomes(*(column[rows] for column in self))
