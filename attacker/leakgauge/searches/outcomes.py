"""How searches ended."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from leakgauge_models.common import Array


class Ending(IntEnum):
    UNFINISHED = 0
    MISCLASSIFIED = 1
    SUCCEEDED = 2
    CAPPED = 3
    NO_START = 4


class Outcome(NamedTuple):
    count: int  # type: ignore[assignment]  # 0 if already misclassified, the cap + 1 on failure
    ending: Ending
    distance: float = 0.0
    trace: Sequence[float] = ()  # the distance after each iteration, where a search has one
    margin: float = 0.0  # what was left to go at the cap: φ, or the distance beyond the goal


MISCLASSIFIED = Outcome(0, Ending.MISCLASSIFIED)


class Outcomes(NamedTuple):
    """Outcomes of many records, as columns."""

    counts: Array
    endings: Array
    distances: Array
    traces: Array  # [records, trace_length], NaN after a search ended
    margins: Array

    @classmethod
    def blank(cls, records: int, trace_length: int) -> "Outcomes":
        traces = np.full((records, trace_length), np.nan, np.float32)
        counts, endings = np.zeros(records, int), np.zeros(records, np.int8)
        return cls(counts, endings, np.zeros(records), traces, np.zeros(records))

    def put(self, row: int, outcome: Outcome) -> None:
        self.counts[row], self.endings[row], self.distances[row] = outcome[:3]
        self.traces[row, : len(outcome.trace)] = outcome.trace
        self.margins[row] = outcome.margin

    def take(self, rows: Array | slice) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))
