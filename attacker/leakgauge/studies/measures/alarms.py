"""What the monitor and the limits achieved against a real run."""

import math
from collections.abc import Sequence
from datetime import timedelta

import limits
import numpy as np

from leakgauge.evaluation.leakage import blocked_at, first_alarm, found_at
from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.file import NONE
from leakgauge.targets import Rate


def first_alarm_at(result: CellResult) -> int | str:
    return first_alarm(result.run) or "no alarm"


def found_before_alarm(result: CellResult) -> int:
    run = result.run
    return int((found_at(run, result.member) < (first_alarm(run) or np.inf)).sum())


def matched_share(result: CellResult) -> float | str:
    """The share of the run's queries that the monitor took for training records."""
    exposure = result.run.exposure
    if exposure is None or exposure.training_record_near_matches is None or not exposure.queries:
        return "not observed"
    return exposure.training_record_near_matches / exposure.queries


def block_at(result: CellResult) -> int | str:
    return blocked_at(result.run) or "no block"


def found_before_block(result: CellResult) -> int:
    """All that the run found, since a block ends it."""
    return _found(result)


def effect_of_limit(result: CellResult) -> str:
    """Says what a limit did. A rate's delay is worked out from the queries, not waited for."""
    selection = result.selection
    limit = selection.artifacts.study.limit(result.cell.limit)
    tolerated = _tolerated(result)
    found = _found(result)
    unlimited = _found(result.changed(limit=NONE))
    if unlimited <= tolerated:
        return "within tolerance anyway"
    if found <= tolerated:
        return "stops it"
    effects = ["only cuts it"] if result.run.manifest.stopped_by == "quota" else []
    if limit.rate is not None:
        rate = limits.parse(limit.rate)
        allowed = Rate(queries=rate.amount, seconds=rate.get_expiry())
        run = result.run
        each_client_sends = math.ceil(run.cost.queries / run.manifest.settings.clients)
        if wait := allowed.min_seconds(each_client_sends):
            effects.append(f"only delays it, by {timedelta(seconds=wait)}")
    return "; ".join(effects) or "no effect"


def largest_quota(runs: Sequence[CellResult]) -> tuple[int, CellResult] | None:
    """The most queries with which none of these unlimited runs passes the tolerated number.

    Also gives the run that sets it. A client under a quota works down its ranking one record at a
    time, and may keep its threshold or set a new one for the records that it can afford.
    """
    passing = [(_passes_with_own_threshold(run), run) for run in runs]
    best, worst = min(passing, key=lambda pair: pair[0])
    if best == np.inf:
        return None
    for run in runs:
        count = _tolerated(run) + 1
        while count <= run.count and run.queries(count) < best:
            flags = run.flags(count, run.run.manifest.settings.fpr)
            if flags is not None and (flags & run.member[:count]).sum() > _tolerated(run):
                best, worst = run.queries(count), run
            count += 1
    return int(best) - 1, worst


def _passes_with_own_threshold(result: CellResult) -> float:
    """The queries after which a run has flagged more members than are tolerated, or infinity."""
    flagged, tolerated = result.run.flagged, _tolerated(result)
    hits = [] if flagged is None else np.flatnonzero(flagged & result.member).tolist()
    return result.queries(hits[tolerated] + 1) if len(hits) > tolerated else np.inf


def _found(result: CellResult) -> int:
    return len(found_at(result.run, result.member))


def _tolerated(result: CellResult) -> int:
    return result.selection.experiment.tolerated or 0
