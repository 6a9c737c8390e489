"""What a cell would cost alone, and how accurate its target is."""

from leakgauge.studies.cell_results import Evidence
from leakgauge.studies.measures.leakage import UNDEFINED

_NO_SEARCH = "–"


def queries(evidence: Evidence) -> int:
    return evidence.run.cost.queries if evidence.live else evidence.queries(evidence.count)


def setup_share(evidence: Evidence) -> float:
    return evidence.run.cost.setup_queries / max(1, queries(evidence))


def queries_per_record(evidence: Evidence) -> float | str:
    return queries(evidence) / evidence.count if evidence.count else UNDEFINED


def milliseconds_per_record(evidence: Evidence) -> float | str:
    """The run's time on the wire and in searches, shared out by queries. Offline work is apart."""
    each, cost = queries_per_record(evidence), evidence.run.cost
    return each if isinstance(each, str) else 1000 * each * cost.seconds / cost.queries


def iterations(evidence: Evidence) -> float | str:
    counts = evidence.run._iterations
    if counts is None or not evidence.count:
        return _NO_SEARCH
    return float(evidence.column(counts)[: evidence.count].mean())


def share_at_cap(evidence: Evidence) -> float | str:
    counts = evidence.run._iterations
    if counts is None or not evidence.count:
        return _NO_SEARCH
    cap = evidence.run._manifest.settings.options["iterations"]
    return float((evidence.column(counts)[: evidence.count] > cap).mean())


def member_accuracy(evidence: Evidence) -> float:
    return evidence.selection.target.manifest.member_accuracy


def served_accuracy(evidence: Evidence) -> float:
    """On held-out records, through the service and its defence."""
    job, rows = evidence.accuracy_job
    return float(evidence.jobs.runs[job].scores[evidence.jobs.places(job)[rows]].mean())
