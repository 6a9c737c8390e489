"""What a search is given, and what it gives back."""

import math
from abc import abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from leakgauge.searches.outcomes import SearchOutcome
from leakgauge_models.common import Array, LeakgaugeError, Settings, rng_for


@dataclass(frozen=True)
class Record:
    """A record as a search sees it: a point in the unit cube of its search space."""

    origin: Array  # [d], float32
    grid: tuple[int, ...]  # the channels, height and width that `origin` is laid out in
    others: Iterator[Array]  # auxiliary records [d] of other classes
    seed: int
    id: str

    @cached_property
    def random(self) -> np.random.Generator:
        """The record's own stream, so that batching never changes its result."""
        return rng_for(self.seed, "search", self.id)


class Feedback(NamedTuple):
    """The target's answer to a block of probes."""

    wrong: Array  # [probes]: whether the predicted class differs from the label
    confidence: Array  # φ [probes]. Label gives none
    gradient: Array | None = None  # of −φ, [probes, d]


# Yields probes [probes, d], and is sent what was seen.
Walk = Generator[Array, Feedback, SearchOutcome]
_ZERO = np.zeros((), np.float32)
_ONE = np.ones((), np.float32)


class Search(Settings):
    """A way to look for a misclassified input near one record. Its fields are its options.

    To add one, subclass this, write `walk` and `max_queries`, and name it in `methods.METHODS`.
    A subclass's name is hashed into the names of stored files, so it must not change afterwards.
    """

    endpoint: ClassVar[str]  # that answers its probes: score, label or gradient
    iterations: int

    @abstractmethod
    def max_queries(self, dimensions: int) -> int:
        """A bound for one record that `walk` never passes."""

    @abstractmethod
    def walk(self, record: Record) -> Walk:
        """Yields blocks of probes, is sent the feedback on each, and returns how it ended.

        It sends nothing itself. `LockStep` puts many records' probes into each request.
        """

    @property
    def widest_block(self) -> int:
        """The most probes that `walk` yields at once."""
        return 1

    @property
    def trace_length(self) -> int:
        """The most distances that an outcome's trace holds."""
        return 0


def clipped(points: Array) -> Array:
    """Clips to the unit cube, several times quicker than np.clip does for one record."""
    inside: Array = np.maximum(points, _ZERO)
    np.minimum(inside, _ONE, out=inside)
    return inside


def distance(a: Array, b: Array) -> float:
    difference = a - b
    return math.sqrt(np.vdot(difference, difference))


def nowhere_to_go(record: object) -> LeakgaugeError:
    """The refusal of a record, given by its id, whose search space is empty."""
    return LeakgaugeError(
        f"The record {str(record)!r} has no number that varies, so a search has nowhere to go."
    )
