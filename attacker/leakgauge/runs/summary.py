"""What run.json and scores.csv say of a run that has just ended."""

import time
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np

from leakgauge.oracles.target import RecordCosts
from leakgauge.rankings import RANDOM
from leakgauge.references import References
from leakgauge.runs import folder
from leakgauge.runs.folder import Cost, RunManifest
from leakgauge.runs.plan import Plan
from leakgauge.runs.scoring import Scoring
from leakgauge.searches.outcomes import Ending, SearchOutcomes
from leakgauge.targets import BudgetedTarget
from leakgauge.targets.base import Exposure
from leakgauge_models.common import Array


def score_columns(plan: Plan, rows: Array, scoring: Scoring) -> dict[str, Array]:
    """The columns that `write_run` takes, for those of `rows` that were scored."""
    scores, costs = scoring.scored.scores, scoring.costs
    done = rows[: len(scores)]
    columns = {
        "id": plan.context.candidates.ids[done],
        "score": scores,
        "queries": costs.queries[done],
        "decided_at": costs.decided_at[done],
    }
    if plan.description.spec.task.counts_tokens:
        columns["tokens"] = costs.tokens[done]
    return columns


def summarise(
    plan: Plan,
    target: BudgetedTarget,
    rows: Array,
    scoring: Scoring,
    exposure: Exposure | str,
    started: float,
) -> RunManifest:
    """Builds the manifest. `exposure` may be the reason why there is none."""
    context, settings, costs = plan.context, plan.settings, scoring.costs
    done, unscored = np.split(rows, [len(scoring.scored.scores)])
    rankers = References() if settings.ranking == RANDOM else plan.ranking_references
    cause = "stop-after" if scoring.satisfied else target.cap_name
    return RunManifest(
        id=target.traffic.run,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={name: version(name) for name in ("leakgauge", "numpy", "torch", "grpcio")},
        settings=settings.changed(options=plan.method.options()),
        target=folder.TargetSummary.model_validate(plan.description, from_attributes=True),
        data_fingerprint=plan.data_fingerprint,
        references=_references_summary(context.references),
        ranking_references=_references_summary(rankers),
        records=folder.RecordCounts(
            candidates=len(context.candidates),
            selected=len(rows),
            scored=len(done),
            unfinished=np.count_nonzero(costs.queries[unscored]),
            unscored=len(unscored),
        ),
        stopped_by=cause if len(unscored) else None,
        threshold=scoring.threshold,
        cost=_cost(plan, target, costs, unscored, started),
        exposure=None if isinstance(exposure, str) else exposure,
        exposure_missing=exposure if isinstance(exposure, str) else None,
        search=_search_summary(scoring.scored.outcomes, costs.queries[done]),
        notes=plan.notes,
    )


def _cost(
    plan: Plan, target: BudgetedTarget, costs: RecordCosts, unscored: Array, started: float
) -> Cost:
    traffic = target.traffic
    # The repeats and cover of a probe that was not ended.
    cut_off = (target.queries - target.rechecked) % plan.settings.stride
    return Cost(
        queries=target.queries,
        tokens=target.tokens if plan.description.spec.task.counts_tokens else None,
        setup_queries=target.queries - costs.queries.sum() - cut_off,
        unfinished_queries=costs.queries[unscored].sum() + cut_off,
        unconfirmed_queries=target.unconfirmed,
        recheck_queries=target.rechecked,
        reused_replies=0 if plan.cache.charged else plan.cache.reused,
        requests=traffic.requests,
        refusals=traffic.refusals,
        bytes_sent=traffic.bytes_sent,
        bytes_received=traffic.bytes_received,
        seconds_waited=round(traffic.seconds_waited, 3),
        seconds=round(costs.seconds + traffic.seconds_reused, 3),
        offline_seconds=round(time.perf_counter() - started - costs.seconds, 3),
    )


def _references_summary(references: References) -> folder.ReferencesSummary | None:
    if not references:
        return None
    return folder.ReferencesSummary(
        fingerprint=references.folder.manifest.made_from,
        recipe=references.folder.manifest.recipe,
        pairs=references.pairs,
        count=None if len(references) == 2 * references.pairs else len(references),
        training_seconds=round(sum(model.training_seconds for model in references.models), 1),
    )


def _search_summary(outcomes: SearchOutcomes | None, queries: Array) -> folder.SearchSummary | None:
    if outcomes is None or not len(queries):
        return None
    return folder.SearchSummary(
        mean_iterations=outcomes.counts.mean(),
        mean_queries=queries.mean(),
        share_at_cap=np.isin(outcomes.endings, [Ending.CAPPED, Ending.NO_START]).mean(),
        share_misclassified=(outcomes.endings == Ending.MISCLASSIFIED).mean(),
    )
