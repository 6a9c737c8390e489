"""A calibrated attack with no references, after Bertran et al.'s quantile regression."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field
from xxhash import xxh3_64_intdigest

from leakgauge.methods.base import AttackContext, Method, Needs, QueryCost, Scored, Scorer, spread
from leakgauge.methods.expected_confidence import ExpectedConfidence, kernel_features
from leakgauge.oracles.base import Oracle
from leakgauge_models.common import Array, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Classification

MIN_NON_MEMBERS = 20
_FOLDS = 5
_CHUNK = 4096


class Quantile(Method):
    """Scores how far φ exceeds what non-members lead one to expect of such a record.

    Up to `records` known non-members are queried as set-up. All records are dealt into folds, and
    each is scored by a fit to the non-members of the other folds.
    """

    records: int = Field(default=5000, ge=MIN_NON_MEMBERS, le=100_000)

    def needs(self) -> Needs:
        return Needs(non_members=MIN_NON_MEMBERS, task=Classification)

    def price(self, context: AttackContext) -> QueryCost:
        known = self.set_up_records(context)
        # Candidates among them are not queried a second time.
        return QueryCost(setup=len(known or ()), prepaid=len(self._known_rows(context)))

    @property
    def max_stand_ins(self) -> int:
        return 4

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        fit = self._fit(oracle, context)
        candidates = context.candidates
        # Where each candidate's reply is among those of the set-up, or -1.
        known_rows = self._known_rows(context)
        place = np.full(len(candidates), -1)
        place[known_rows] = np.arange(len(known_rows))

        def score(rows: Array) -> Scored:
            fresh = oracle.replies(rows[place[rows] < 0])[:, 0]
            rows = rows[np.cumsum(place[rows] < 0) <= len(fresh)]  # if the queries ran out
            replies = fit.replies[place[rows]]
            replies[place[rows] < 0] = fresh
            return Scored(fit.scores(candidates, rows, replies, oracle.labels[rows]))

        return score

    def set_up_scores(self, oracle: Oracle, context: AttackContext) -> Array:
        fit = self._fit(oracle, context)
        return fit.scores(fit.known, np.arange(len(fit.known)), fit.replies, fit.labels)

    def set_up_records(self, context: AttackContext) -> Dataset | None:
        rows = self._known_rows(context)
        if len(rows):
            return context.candidates.take(rows)
        known = context.non_members or context.auxiliary
        return known.take(spread(len(known), self.records)) if known else None

    def _known_rows(self, context: AttackContext) -> Array:
        rows = context.non_member_rows
        return rows[spread(len(rows), self.records)]

    def _fit(self, oracle: Oracle, context: AttackContext) -> "_CrossFit":
        known = self.set_up_records(context)
        assert known is not None, "needs are checked before a method runs"
        labels = oracle.task.labels(known, "the target's")
        return _CrossFit(known, oracle.auxiliary_replies(known), labels, context, oracle)


@dataclass
class _CrossFit:
    """For each fold, a fit to the known non-members of the other folds."""

    known: Dataset
    replies: Array
    labels: Array
    context: AttackContext
    oracle: Oracle

    def __post_init__(self) -> None:
        # Fitted on candidates of both kinds, or it would describe non-members better than members.
        samples = [self.context.candidates]
        if not len(self.context.non_member_rows):  # the known records are not among them
            samples.append(self.known)
        self._embed = kernel_features(samples)
        points = self._embed(self.known)
        folds = self._folds(self.known)
        floor = self.oracle.disclosure.floor
        self._fits = []
        for fold in range(_FOLDS):
            others = folds != fold
            self._fits.append(
                ExpectedConfidence(points[others], self.replies[others], self.labels[others], floor)
            )

    def scores(self, data: Dataset, rows: Array, replies: Array, labels: Array) -> Array:
        scores = np.zeros(len(rows))
        for start in range(0, len(rows), _CHUNK):
            part = data.take(rows[start : start + _CHUNK])
            points, folds = self._embed(part), self._folds(part)
            for fold in np.unique(folds):
                at = start + np.flatnonzero(folds == fold)
                scores[at] = self._fits[fold].excess(points[folds == fold], replies[at], labels[at])
        return scores

    def _folds(self, data: Dataset) -> Array:
        """Each record's fold, which a person's records and a record's copies share."""
        marks = data.kind.fingerprints(data.inputs()) if data.persons is None else data.persons
        salt = int(rng_for(self.context.seed, "quantile").integers(2**62))
        return np.array([xxh3_64_intdigest(mark.tobytes(), salt) % _FOLDS for mark in marks])
