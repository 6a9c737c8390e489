"""What a method declares, and what it gives."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from leakgauge.oracles.base import Oracle
from leakgauge.references import References
from leakgauge.searches.outcomes import Outcomes
from leakgauge_models.common import Array, Settings
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Task


@dataclass(frozen=True)
class AttackContext:
    """All that the client has before its first query."""

    candidates: Dataset
    auxiliary: Dataset | None
    references: References
    seed: int
    fpr: float = 0.001  # the run's aim
    # Records that are known not to be members: others than the candidates, or rows of them.
    non_members: Dataset | None = None
    non_member_rows: Array = field(default_factory=lambda: np.empty(0, int))

    @property
    def known_non_members(self) -> int:
        """How many there are. Auxiliary records serve where no others are named."""
        return len(self.non_member_rows) or len(self.non_members or self.auxiliary or ())

    def auxiliary_sample(self, count: int) -> Dataset:
        """Takes auxiliary records, evenly spread, since a file may be sorted by class."""
        assert self.auxiliary is not None, "needs are checked before a method runs"
        return self.auxiliary.take(spread(len(self.auxiliary), count))


class Needs(NamedTuple):
    endpoint: str = "score"
    references: bool = False
    rounds: int = 0  # of references
    gradients: bool = False  # of references
    auxiliary: int = 0  # records
    non_members: int = 0  # known ones
    task: type[Task] | None = None  # the only one that it serves
    views: int = 1  # of each record
    base: bool = False  # the model that the target was fine-tuned from
    numbers: bool = False  # records that can be moved by small steps, or given to a network


class QueryCost(NamedTuple):
    """The queries that a method takes."""

    minimum: int = 1  # for each record
    maximum: int = 1
    setup: int = 0
    prepaid: int = 0  # candidates whose query is part of the set-up


class Scored(NamedTuple):
    """A method's results, for the leading rows that could be finished."""

    scores: Array  # finite, and higher for a member
    outcomes: Outcomes | None = None


Scorer = Callable[[Array], Scored]


class Method(Settings):
    """A way to score each record, whichever others are selected. Its fields are its options."""

    def needs(self) -> Needs:
        return Needs()

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost()

    def has_fixed_queries(self, context: AttackContext) -> bool:
        """Whether it sends Score queries that no reply decides, so that they can be shared."""
        price = self.price(context)
        return self.needs().endpoint == "score" and price.minimum == price.maximum

    @property
    def runs_references(self) -> bool:
        """Whether it runs the references on new inputs for each record, which is slow."""
        return False

    @property
    def uses_aim(self) -> bool:
        """Whether its queries depend on the false-positive rate that is aimed at."""
        return False

    @property
    def rounds_to_hold_aim(self) -> int:
        """The rounds of references below which a rehearsed threshold would be too low."""
        return 0

    @property
    def max_stand_ins(self) -> int:
        """How many references it is worth letting play the target, to set a threshold."""
        return 32

    def options(self) -> dict[str, Any]:
        return self.model_dump()

    def set_up_records(self, context: AttackContext) -> Dataset | None:
        """The known non-members that it queries as set-up, if it can score them fairly too."""
        return None

    def set_up_scores(self, oracle: Oracle, context: AttackContext) -> Array:
        """The scores of `set_up_records`, for no further query."""
        return np.empty(0)

    def prefetch(self, rows: Array, context: AttackContext) -> None:
        """Runs the references on all of `rows` at once, before many scorers ask."""

    @abstractmethod
    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        """Does the set-up, and gives a function from candidates' rows to their scores."""


def spread(total: int, count: int) -> Array:
    """`count` rows of `total`, or all of them, evenly spaced."""
    count = min(total, count)
    return np.arange(count) * total // count
