"""Queries near each record, for a model that was trained to hide its members at the records."""

from leakgauge.methods.base import AttackContext, Needs, QueryCost
from leakgauge.methods.learned import Learned
from leakgauge.oracles.near_points import POINTS, NearPoints, near_points


class Nearby(Learned):
    """Scores as `Learned` does, with trees that also see the replies at points near the record."""

    def needs(self) -> Needs:
        return Needs(references=True, rounds=2, numbers=True)

    def price(self, context: AttackContext) -> QueryCost:
        return QueryCost(1 + POINTS, 1 + POINTS)

    def further_points(self, context: AttackContext) -> NearPoints:
        return near_points(context.candidates)
