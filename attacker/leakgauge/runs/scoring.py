"""Works down a ranking: sets a threshold, and has a method score the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leakgauge.methods.base import Scored, Scorer
from leakgauge.oracles.target import RecordCosts, SetUpUnfinished, TargetOracle
from leakgauge.runs.plan import Plan
from leakgauge.searches.outcomes import Outcomes
from leakgauge.targets import BudgetedTarget
from leakgauge.targets.padding import Cover, padded
from leakgauge.thresholds.base import Threshold
from leakgauge.thresholds.sources import ThresholdFor
from leakgauge_models.common import Array, progress_bar
from leakgauge_models.data import Dataset

_OVERSHOOT = 0.02  # --stop-after looks again after at least this share of the records so far


class Scoring(NamedTuple):
    scored: Scored
    threshold: Threshold
    costs: RecordCosts
    satisfied: bool = False  # whether --stop-after was reached


def score_rows(plan: Plan, wire: BudgetedTarget, rows: Array, progress: bool) -> Scoring:
    """Scores the leading rows: all, unless the queries run out or enough are flagged."""
    settings = plan.settings
    cover = Cover(plan.cover, settings.cover_ratio, settings.seed) if plan.cover else None
    scoring, threshold_for = _score_probes(
        plan, padded(wire, settings.repeats, cover), rows, progress
    )
    is_cut = wire.cap_name == "block" or settings.stride > 1
    if is_cut and threshold_for and scoring.threshold.value is None:
        # Too few were scored to set one, but the client could keep that of its whole plan.
        scoring = scoring._replace(threshold=threshold_for(plan.count))
    if plan.confirms_threshold:
        confirmed = plan.thresholds.confirmed(scoring.threshold, scoring.scored.scores)
        scoring = scoring._replace(threshold=confirmed)
    scoring.costs.queries *= settings.stride
    scoring.costs.decided_at *= settings.stride
    return scoring


def _score_probes(
    plan: Plan, target: BudgetedTarget, rows: Array, progress: bool
) -> tuple[Scoring, ThresholdFor | None]:
    context, wanted = plan.context, plan.settings.stop_after
    oracle = TargetOracle(target, context.candidates, context.auxiliary, plan.cache)

    def score_others(records: Dataset) -> Array:
        if plan.method.needs().non_members:
            return plan.method.set_up_scores(oracle, context)
        other = TargetOracle(target, records, context.auxiliary, plan.cache)
        other.task = oracle.task  # so that both sets of scores are in one unit
        scorer = plan.method.prepare(other, replace(context, candidates=records))
        scores = scorer(np.arange(len(records))).scores
        oracle.costs.seconds += other.costs.seconds
        return scores

    expected = int(min(wanted or plan.count, target.remaining // plan.price.maximum))
    try:
        threshold_for = plan.thresholds.prepare(score_others, expected)
        scorer = plan.method.prepare(oracle, context)
        with progress_bar("Querying", len(rows), progress) as oracle.advance:
            scored, satisfied = _work_down(scorer, rows, wanted, threshold_for)
    except SetUpUnfinished:
        none = Threshold(reason="the queries ran out during set-up")
        return Scoring(Scored(np.empty(0)), none, oracle.costs), None
    return Scoring(
        scored, threshold_for(len(scored.scores)), oracle.costs, satisfied
    ), threshold_for


def _work_down(
    scorer: Scorer, rows: Array, wanted: int | None, threshold_for: ThresholdFor
) -> tuple[Scored, bool]:
    """Scores of the leading rows, and whether the `wanted` number of them are flagged."""
    if wanted is None:
        return scorer(rows), False
    parts, scores, flagged = [], np.empty(0), 0
    while flagged < wanted and len(scores) < len(rows):
        block = rows[len(scores) :][: max(wanted - flagged, int(_OVERSHOOT * len(scores)))]
        parts.append(scorer(block))
        scores = np.concatenate([scores, parts[-1].scores])
        if len(parts[-1].scores) < len(block):
            break
        flags = threshold_for(len(scores)).flags(scores)
        flagged = 0 if flags is None else int(flags.sum())
    searched = [part.outcomes for part in parts if part.outcomes is not None]
    outcomes = Outcomes(*map(np.concatenate, zip(*searched, strict=True))) if searched else None
    return Scored(scores, outcomes), flagged >= wanted
