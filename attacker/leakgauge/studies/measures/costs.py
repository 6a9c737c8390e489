"""What a cell would cost alone, and how accurate its target is."""

from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.measures.leakage import UNDEFINED

_NO_SEARCH = "–"


def queries(result: CellResult) -> int:
    return result.run.cost.queries if result.live else result.queries(result.count)


def setup_share(result: CellResult) -> float:
    return result.run.cost.setup_queries / max(1, queries(result))


def queries_per_record(result: CellResult) -> float | str:
    return queries(result) / result.count if result.count else UNDEFINED


def milliseconds_per_record(result: CellResult) -> float | str:
    """The run's time on the wire and in searches, shared out by queries. Offline work is apart."""
    per_record = queries_per_record(result)
    if isinstance(per_record, str):
        return per_record
    cost = result.run.cost
    return 1000 * per_record * cost.seconds / cost.queries


def iterations(result: CellResult) -> float | str:
    counts = result.run.iterations
    if counts is None or not result.count:
        return _NO_SEARCH
    return float(result.column(counts)[: result.count].mean())


def share_at_cap(result: CellResult) -> float | str:
    counts = result.run.iterations
    if counts is None or not result.count:
        return _NO_SEARCH
    cap = result.run.manifest.settings.options["iterations"]
    return float((result.column(counts)[: result.count] > cap).mean())


def member_accuracy(result: CellResult) -> float:
    return result.selection.target.manifest.member_accuracy


def served_accuracy(result: CellResult) -> float:
    """The target's accuracy on held-out records, through the service and its defence."""
    job, rows = result.accuracy_job
    return float(result.store.runs[job].scores[result.store.places(job)[rows]].mean())
