"""What the monitor and the limits achieved against a real run."""

from collections.abc import Sequence
from datetime import timedelta

import limits
import numpy as np

from leakgauge.evaluation.leakage import first_alarm, found_at
from leakgauge.studies.cell_results import Evidence
from leakgauge.studies.file import NONE
from leakgauge.targets.base import Rate


def first_alarm_at(evidence: Evidence) -> int | str:
    return first_alarm(evidence.run) or "no alarm"


def found_before_alarm(evidence: Evidence) -> int:
    run = evidence.run
    return int((found_at(run, evidence.member) < (first_alarm(run) or np.inf)).sum())


def effect_of_limit(evidence: Evidence) -> str:
    """A rate changes no score, so its delay is worked out from the queries, not waited for."""
    selection = evidence.selection
    limit, tolerated = selection.workshop.study.limit(evidence.cell.limit), _tolerated(evidence)
    found, unlimited = _found(evidence), _found(evidence.changed(limit=NONE))
    if unlimited <= tolerated:
        return "within tolerance anyway"
    if found <= tolerated:
        return "stops it"
    effects = ["only cuts it"] if evidence.run.unscored else []
    if limit.rate is not None:
        rate = limits.parse(limit.rate)
        allowed = Rate(queries=rate.amount, seconds=rate.get_expiry())
        if wait := allowed.least_seconds(evidence.run.cost.queries):
            effects.append(f"only delays it, by {timedelta(seconds=wait)}")
    return "; ".join(effects) or "no effect"


def largest_quota(runs: Sequence[Evidence]) -> tuple[int, Evidence] | None:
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
            flags = run.flags(count, run.run._manifest.settings.fpr)
            if flags is not None and (flags & run.member[:count]).sum() > _tolerated(run):
                best, worst = run.queries(count), run
            count += 1
    return int(best) - 1, worst


def _passes_with_own_threshold(evidence: Evidence) -> float:
    flagged, tolerated = evidence.run.flagged, _tolerated(evidence)
    hits = [] if flagged is None else np.flatnonzero(flagged & evidence.member).tolist()
    return evidence.queries(hits[tolerated] + 1) if len(hits) > tolerated else np.inf


def _found(evidence: Evidence) -> int:
    return len(found_at(evidence.run, evidence.member))


def _tolerated(evidence: Evidence) -> int:
    return evidence.selection.experiment.tolerated or 0
