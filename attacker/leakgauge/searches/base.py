"""What a search is given, and what it gives back."""

import math
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from leakgauge_models.common import Array, Settings, rng_for


@dataclass(frozen=True)
class Record:
    """A record as a search sees it: a point in the unit cube of its search space."""

    origin: Array  # [d], float32
    grid: tuple[int, ...]  # the channels, height and width that `origin` is laid out in
    others: Iterator[Array]  # auxiliary records [d] of other classes
    seed: int
    id: str
    helper: Executor  # for work that need not wait for an answer

    @cached_property
    def random(self) -> np.random.Generator:
        """The record's own stream, so that batching never changes its result."""
        return rng_for(self.seed, "search", self.id)


class Feedback(NamedTuple):
    """The target's answer to a block of probes."""

    wrong: Array  # [probes]: whether the predicted class differs from the label
    detail: Array  # score: φ [probes]. gradient: that of −φ [probes, d]. label: nothing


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


# Yields probes [probes, d], and is sent what was seen.
Walk = Generator[Array, Feedback, Outcome]
_ZERO, _ONE = np.zeros((), np.float32), np.ones((), np.float32)
MISCLASSIFIED = Outcome(0, Ending.MISCLASSIFIED)


class Search(Settings):
    endpoint: ClassVar[str]
    iterations: int

    @abstractmethod
    def max_queries(self, dimensions: int) -> int:
        """A bound for one record that `walk` never passes."""

    @abstractmethod
    def walk(self, record: Record) -> Walk: ...

    @property
    def widest_block(self) -> int:
        return 1

    @property
    def trace_length(self) -> int:
        return 0


class Outcomes(NamedTuple):
    """Outcomes of many records, as columns."""

    counts: Array
    endings: Array
    distances: Array
    traces: Array  # [records, trace_length], NaN after a search ended

    @classmethod
    def blank(cls, records: int, trace_length: int) -> "Outcomes":
        traces = np.full((records, trace_length), np.nan, np.float32)
        return cls(np.zeros(records, int), np.zeros(records, np.int8), np.zeros(records), traces)

    def put(self, row: int, outcome: Outcome) -> None:
        self.counts[row], self.endings[row], self.distances[row] = outcome[:3]
        self.traces[row, : len(outcome.trace)] = outcome.trace

    def take(self, rows: Array | slice) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))


def clipped(points: Array) -> Array:
    """Clips to the unit cube, several times quicker than np.clip does for one record."""
    inside: Array = np.maximum(points, _ZERO)
    np.minimum(inside, _ONE, out=inside)
    return inside


def distance(a: Array, b: Array) -> float:
    difference = a - b
    return math.sqrt(np.vdot(difference, difference))
