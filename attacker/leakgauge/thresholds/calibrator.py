"""Each reference plays the target, to show what scores non-members get."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from sklearn.metrics import roc_curve

from leakgauge.methods.base import AttackContext, Method, Scorer
from leakgauge.rankings import BASE_LOSS, RANDOM, ranked
from leakgauge.references import References
from leakgauge.references.reference import Reference
from leakgauge.thresholds.base import Threshold, from_non_members, scores_needed
from leakgauge.thresholds.mixture import is_mixture
from leakgauge_models.common import Array, rng_for

# A search is rehearsed on at most this many records, and fewer where each is very costly.
_SEARCH_RECORDS, _SEARCH_QUERIES = 2000, 5_000_000
_ACCURACY_RECORDS, _FIT_RECORDS = 20_000, 300


class _StandIn:
    """A reference that plays the target. Its round is left out of ranking and scoring."""

    def __init__(self, model: Reference, method: Method, context: AttackContext) -> None:
        self.model, self._method = model, method
        self._context = replace(context, references=context.references.without_round_of(model))
        self._scores = np.full(len(model.labels), np.nan)
        self._lots = rng_for(context.seed, "rehearsal", model.index).random(len(model.labels))
        self._orders: dict[tuple[object, ...], Array] = {}

    def order(self, ranking: str, rankers: References) -> Array:
        key = ranking, rankers.folder.path, len(rankers)
        if key not in self._orders:
            others, seed = rankers.without_round_of(self.model), self._context.seed
            self._orders[key] = ranked(ranking, others, len(self._scores), seed)[0]
        return self._orders[key]

    def sample(self, rows: Array, maximum: int | None) -> Array:
        """Draws rows, by lots that are kept, so that scores serve again as a selection grows."""
        if maximum is None or len(rows) <= maximum:
            return rows
        return rows[np.argpartition(self._lots[rows], maximum)[:maximum]]

    def scores(self, rows: Array) -> Array:
        missing = rows[np.isnan(self._scores[rows])]
        method, context = self._method, self._context
        if (
            len(missing)
            and method.has_fixed_queries(context)
            and method.price(context).maximum == 1
        ):
            # All at once, so that the scorer's copy of the other references' signals can go.
            scorer = self._method.prepare(self.model, self._context)
            self._scores = scorer(np.arange(len(self._scores))).scores
        elif len(missing):
            self._scores[missing] = self._scorer(missing).scores
        return np.asarray(self._scores[rows])

    @cached_property
    def _scorer(self) -> Scorer:
        return self._method.prepare(self.model, self._context)


class ThresholdCalibrator:
    def __init__(self, method: Method, context: AttackContext, records: int | None = None) -> None:
        self._method, self._context, self._records = method, context, records
        models = context.references.models
        self.has_work = bool(models) and records != 0
        self._stand_ins = [_StandIn(m, method, context) for m in models[: method.max_stand_ins]]

    def threshold(self, ranking: str, rankers: References, places: slice, fpr: float) -> Threshold:
        """Sets a threshold for the records at `places` in the ranking."""
        if reason := self._obstacle(ranking, rankers):
            return Threshold(reason=reason)
        maximum = self._max_records(fpr)
        remedy = "--fpr or --rehearsals"
        if maximum is None or maximum >= scores_needed(fpr):
            remedy = "--fpr, --top or --pairs"
        elif self._records is None:
            return Threshold(
                reason=f"setting one takes {scores_needed(fpr):,} costly searches on the "
                f"references. Allow them with --rehearsals {scores_needed(fpr)}, or raise --fpr"
            )
        scores = self._pooled(ranking, rankers, places, maximum, members=False)
        return from_non_members(scores, fpr, "references", remedy)

    @property
    def has_too_few_rounds(self) -> bool:
        """Whether it can set a threshold, but only one that would not hold its aim."""
        method, rounds = self._method, self._context.references.rounds
        return self.has_work and method.needs().rounds < rounds < method.rounds_to_hold_aim

    def explains(self, scores: Array, ranking: str, rankers: References) -> bool:
        """Whether the target's scores of the top records look like those that references get."""
        places, maximum = slice(len(scores)), None
        if self._method.runs_references:
            maximum = min(_FIT_RECORDS, self._max_records(0.5) or _FIT_RECORDS)
        outside = self._pooled(ranking, rankers, places, maximum, members=False)
        inside = self._pooled(ranking, rankers, places, maximum, members=True)
        return is_mixture(scores, inside, outside, self._context.references.rounds)

    def balancing_threshold(self, ranking: str, rankers: References, places: slice) -> Threshold:
        """Sets the threshold with the best balanced accuracy on the references."""
        if reason := self._obstacle(ranking, rankers):
            return Threshold(reason=reason)
        maximum = self._max_records(0.5) or _ACCURACY_RECORDS
        outside, inside = (
            self._pooled(ranking, rankers, places, maximum, m) for m in (False, True)
        )
        if not (len(inside) and len(outside)):
            return Threshold(reason="the references' selections lack a member or a non-member")
        member = np.arange(len(inside) + len(outside)) < len(inside)
        fpr, tpr, cuts = roc_curve(member, np.concatenate([inside, outside]))
        return Threshold(source="given", value=cuts[1 + np.argmax((tpr - fpr)[1:])])

    def _max_records(self, fpr: float) -> int | None:
        price = self._method.price(self._context)
        if self._records is not None or not self._method.runs_references:
            return self._records
        return min(max(_SEARCH_RECORDS, 2 * scores_needed(fpr)), _SEARCH_QUERIES // price.maximum)

    def _obstacle(self, ranking: str, rankers: References) -> str | None:
        if not self._stand_ins or not rankers:
            return "there are no references. Give --references, --non-members or --threshold"
        if self._records == 0:
            return "--rehearsals is 0"
        needs, references = self._method.needs(), self._context.references
        if (needs.references and references.pairs == 1) or (
            ranking not in (RANDOM, BASE_LOSS) and rankers.pairs == 1
        ):
            return "one pair leaves no reference to play the target. Add a pair"
        if references.rounds <= needs.rounds:
            return (
                f"the method needs {needs.rounds} rounds of references, and a further one to play "
                "the target. Raise --pairs"
            )
        return None

    def _pooled(
        self,
        ranking: str,
        rankers: References,
        places: slice,
        maximum: int | None,
        members: bool,
    ) -> Array:
        each = None if maximum is None else -(-maximum // len(self._stand_ins))
        chosen = {}
        for stand_in in self._stand_ins:
            rows = stand_in.order(ranking, rankers)[places]
            chosen[stand_in] = stand_in.sample(rows[stand_in.model.trained[rows] == members], each)
        if maximum is not None:
            # With the rows of the run itself, so that each reference is loaded and searched once.
            own = ranked(ranking, rankers, len(self._context.candidates), self._context.seed)[0]
            self._method.prefetch(np.concatenate([*chosen.values(), own[places]]), self._context)
        return np.concatenate([stand_in.scores(rows) for stand_in, rows in chosen.items()])
