"""What a method declares, and what it gives."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leakgauge.oracles.base import Oracle
from leakgauge.references.reference_set import References
from leakgauge.searches.base import Outcomes
from leakgauge_models.common import Array, Settings
from leakgauge_models.data import Dataset


@dataclass(frozen=True)
class AttackContext:
    """All that the client has before its first query."""

    candidates: Dataset
    auxiliary: Dataset | None
    references: References | None
    seed: int

    @property
    def models(self) -> References:
        assert self.references is not None, "needs are checked before a method runs"
        return self.references

    def auxiliary_sample(self, count: int) -> Dataset:
        """Evenly spread, since a file may be sorted by class."""
        assert self.auxiliary is not None, "needs are checked before a method runs"
        return self.auxiliary.take(spread(len(self.auxiliary), count))


class Needs(NamedTuple):
    endpoint: str = "score"
    references: bool = False
    auxiliary: int = 0  # records
    views: int = 1  # of each record


class QueryCost(NamedTuple):
    """In queries."""

    minimum: int = 1  # for each record
    maximum: int = 1
    setup: int = 0


class Scored(NamedTuple):
    """For the leading rows that could be finished."""

    scores: Array  # finite, and higher for a member
    outcomes: Outcomes | None = None


Scorer = Callable[[Array], Scored]


class Method(Settings):
    """Its fields are its options. A record's score never depends on which others are selected."""

    def needs(self) -> Needs:
        return Needs()

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost()

    @property
    def max_stand_ins(self) -> int:
        """How many references it is worth letting play the target, to set a threshold."""
        return 32

    def options(self) -> dict[str, Any]:
        return self.model_dump()

    def prefetch(self, rows: Array, context: AttackContext) -> None:
        """A chance to run the references on all of `rows` at once, before many scorers ask."""

    @abstractmethod
    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        """Do the set-up, and give a function from candidates' rows to their scores."""


def spread(total: int, count: int) -> Array:
    """`count` rows of `total`, or all of them, evenly spaced."""
    count = min(total, count)
    return np.arange(count) * total // count
