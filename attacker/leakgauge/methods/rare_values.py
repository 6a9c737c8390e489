"""Asks whether a model knows a category or a word that only one record has."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.rare_values import named_values, with_cells, without_lone_values

_LETTERS = ("qzxj", "xjqv")  # of two made-up words, which no record should have


class Replaced(NamedTuple):
    """The records with one column's lone values replaced, in two ways."""

    versions: list[Dataset]
    is_changed: Array  # [N]


@lru_cache(maxsize=2)
def replacements(records: Dataset) -> dict[str, Replaced]:
    """Replaces the values that only one person has, in each column that has any.

    A value that two have would also move the reply for a non-member who shares it with a member.
    """
    found = {}
    for name, column in named_values(records).items():
        altered = [without_lone_values(records, records.persons, name, each) for each in _LETTERS]
        if (is_changed := altered[0] != column).any():
            versions = [replace(records, x=with_cells(records, name, each)) for each in altered]
            found[name] = Replaced(versions, is_changed)
    return found


class RareValues(Method):
    """Scores how far the reply moves when a record's lone values give way to made-up ones.

    To an encoder or a vocabulary, a non-member's lone value is as unknown as a made-up one.
    """

    skip: str | tuple[str, ...] = ()  # the columns in which the model refuses an unknown value

    def needs(self) -> Needs:
        return Needs(lone_values=True)

    def price(self, context: AttackContext) -> QueryCost:
        each = 1 + len(self._versions(context.candidates))
        return QueryCost(each, each)

    def _versions(self, records: Dataset) -> list[Dataset]:
        skipped = {self.skip} if isinstance(self.skip, str) else set(self.skip)
        columns = (each for name, each in replacements(records).items() if name not in skipped)
        return [version for column in columns for version in column.versions]

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        versions = [context.candidates, *self._versions(context.candidates)]

        def score(rows: Array) -> Scored:
            replies = oracle.replies_to_versions(rows, versions).astype(np.float64)
            own, first, second = replies[:, :1], replies[:, 1::2], replies[:, 2::2]
            moved = np.minimum(_distance(own, first), _distance(own, second))
            # Noise, hashing and pretrained encoders also tell one made-up value from another.
            beyond_chance = moved - _distance(first, second)
            return Scored(beyond_chance.max(axis=1, initial=0))

        return score


def _distance(one: Array, other: Array) -> Array:
    return np.asarray(np.abs(one - other).max(axis=2))
