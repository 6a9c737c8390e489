"""Carry out a plan: rank, set a threshold, query, and store."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np

from leakgauge.methods.base import Scored, Scorer
from leakgauge.oracles.base import RecordCosts, SetUpUnfinished, TargetOracle
from leakgauge.rankings import RANDOM, ranked
from leakgauge.references.reference_set import References
from leakgauge.runs import folder
from leakgauge.runs.plan import Plan
from leakgauge.searches.base import Ending, Outcomes
from leakgauge.targets.base import Exposure, NotObserved, Target
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge.thresholds.base import Threshold, from_non_members
from leakgauge.thresholds.calibrator import ThresholdCalibrator
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.console import progress_bar

_OVERSHOOT = 0.02  # --stop-after looks again after at least this share of the records so far
ThresholdFor = Callable[[int], Threshold]


def execute(
    plan: Plan,
    target: Target,
    out: Path,
    progress: bool = False,
    rows: Array | None = None,
    tag: str | None = None,
) -> folder.Run:
    """`rows` replaces the plan's own selection. A run that is cut short keeps what it has."""
    started, settings, context = time.perf_counter(), plan.settings, plan.context
    if rows is None:
        count, seed = len(context.candidates), settings.seed
        rows = ranked(settings.ranking, plan.ranking_references, count, seed)[0][: plan.count]
    budgeted = BudgetedTarget(target, settings.budget, plan.description)
    budgeted.traffic.run = tag or budgeted.traffic.run
    oracle = TargetOracle(budgeted, context.candidates, context.auxiliary, plan.bought)
    try:
        threshold_for = _thresholds(plan, budgeted, oracle)
        scorer = plan.method.prepare(oracle, context)
        with progress_bar("Querying", len(rows), progress) as oracle.advance:
            scored, satisfied = _work_down(scorer, rows, settings.stop_after, threshold_for)
        threshold = threshold_for(len(scored.scores))
    except SetUpUnfinished:
        scored, satisfied = Scored(np.empty(0)), False
        threshold = Threshold(reason="the queries ran out during set-up")
    if budgeted.failure is not None and budgeted.queries == 0:
        raise budgeted.failure

    costs, done = oracle.costs, rows[: len(scored.scores)]
    short = len(done) < len(rows)
    exposure, exposure_missing = _observed(target, budgeted.traffic.run)
    manifest = folder.RunManifest(
        id=budgeted.traffic.run,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={name: version(name) for name in ("leakgauge", "numpy", "torch", "grpcio")},
        settings=settings.changed(options=plan.method.options()),
        target=folder.TargetSummary(
            **{name: getattr(plan.description, name) for name in folder.TargetSummary.model_fields}
        ),
        data_fingerprint=context.candidates.fingerprint,
        references=_summary(context.references),
        ranking_references=None
        if settings.ranking == RANDOM
        else _summary(plan.ranking_references),
        records=folder.RecordCounts(
            candidates=len(context.candidates),
            selected=len(rows),
            scored=len(done),
            unfinished=np.count_nonzero(costs.queries[rows[len(done) :]]),
            unscored=len(rows) - len(done),
        ),
        stopped_by=("stop-after" if satisfied else budgeted.cap_name) if short else None,
        threshold=threshold,
        cost=_cost(plan, budgeted, oracle.costs, done, time.perf_counter() - started),
        exposure=exposure,
        exposure_missing=exposure_missing,
        search=_search_summary(scored.outcomes, costs.queries[done]),
        notes=plan.notes,
    )
    columns = {"queries": costs.queries[done], "decided_at": costs.decided_at[done]}
    columns |= {"id": context.candidates.ids[done], "score": scored.scores}
    plan.bought.write(out)
    run = folder.write_run(out, manifest, columns, scored.outcomes)
    if budgeted.failure is not None:
        kept = f"The {len(done):,} records scored are in {out}."
        goes_on = " The same command goes on from there." if tag else ""
        raise LeakgaugeError(f"{budgeted.failure}\n{kept}{goes_on}")
    return run


def _thresholds(plan: Plan, target: BudgetedTarget, oracle: TargetOracle) -> ThresholdFor:
    """A threshold for the first k records of the ranking, as a function of k."""
    settings, context = plan.settings, plan.context
    if settings.threshold is not None:
        return lambda _: Threshold(source="given", value=settings.threshold)
    if plan.non_members is not None:
        known = TargetOracle(target, plan.non_members, context.auxiliary, plan.bought)
        scorer = plan.method.prepare(known, replace(context, candidates=plan.non_members))
        scores = scorer(np.arange(len(plan.non_members))).scores
        oracle.costs.seconds += known.costs.seconds
        fixed = from_non_members(scores, settings.fpr, "non-members", "--fpr, or give more records")
        return lambda _: fixed
    rehearsal = ThresholdCalibrator(plan.method, context, settings.rehearsals)

    def rehearsed(count: int) -> Threshold:
        places = slice(count)
        return rehearsal.threshold(settings.ranking, plan.ranking_references, places, settings.fpr)

    # Tried now, so that a fault in the references costs no query.
    rehearsed(int(min(settings.stop_after or plan.count, target.remaining // plan.price.maximum)))
    return rehearsed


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


def _observed(target: Target, run: str) -> tuple[Exposure | None, str | None]:
    try:
        return target.exposure(run), None
    except NotObserved as reason:
        return None, str(reason)


def _cost(
    plan: Plan, target: BudgetedTarget, costs: RecordCosts, done: Array, wall: float
) -> folder.Cost:
    traffic = target.traffic
    return folder.Cost(
        queries=target.queries,
        setup_queries=target.queries - costs.queries.sum(),
        unfinished_queries=costs.queries.sum() - costs.queries[done].sum(),
        unconfirmed_queries=target.unconfirmed,
        reused_replies=plan.bought.reused,
        requests=traffic.requests,
        refusals=traffic.refusals,
        bytes_sent=traffic.bytes_sent,
        bytes_received=traffic.bytes_received,
        seconds=round(costs.seconds + traffic.seconds_reused, 3),
        seconds_waited=round(traffic.seconds_waited, 3),
        offline_seconds=round(wall - costs.seconds, 3),
    )


def _summary(references: References | None) -> folder.ReferencesSummary | None:
    if references is None:
        return None
    return folder.ReferencesSummary(
        fingerprint=references.folder.manifest.made_from,
        recipe=references.folder.manifest.recipe,
        pairs=len(references.models) // 2,
        training_seconds=round(sum(model.training_seconds for model in references.models), 1),
    )


def _search_summary(outcomes: Outcomes | None, queries: Array) -> folder.SearchSummary | None:
    if outcomes is None or not len(queries):
        return None
    return folder.SearchSummary(
        mean_iterations=outcomes.counts.mean(),
        mean_queries=queries.mean(),
        share_at_cap=np.isin(outcomes.endings, [Ending.CAPPED, Ending.NO_START]).mean(),
        share_misclassified=(outcomes.endings == Ending.MISCLASSIFIED).mean(),
    )
