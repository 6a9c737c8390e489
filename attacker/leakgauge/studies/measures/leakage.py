"""A cell's leakage. Under the paper protocol, thresholds are chosen in hindsight."""

from collections.abc import Callable

import numpy as np

from leakgauge.evaluation import metrics
from leakgauge.evaluation.metrics import coverage, min_size_in_hindsight
from leakgauge.rankings import RANDOM
from leakgauge.studies.cell_results import CellResult
from leakgauge_models.common import Array

# What a table shows in place of a number.
UNDEFINED = "undefined"
NO_THRESHOLD = "no threshold"
NOT_REACHED = "not reached"

_COVERAGE_SIZES = 100
_GROWTH = 1.02


def auc(result: CellResult, count: int | None = None) -> float | str:
    scores, member = _first(result, count)
    return UNDEFINED if metrics.why_undefined(member) else metrics.auc(scores, member)


def accuracy(result: CellResult, count: int | None = None) -> float | str:
    scores, member = _first(result, count)
    if metrics.why_undefined(member):
        return UNDEFINED
    if result.hindsight:
        return metrics.best_accuracy(scores, member)
    flags = result.flags(len(member), None)
    return NO_THRESHOLD if flags is None else metrics.balanced_accuracy(flags, member)


def tpr(result: CellResult, rate: float) -> float | str:
    return _flagged(result, rate, members=True, total=np.mean)


def fpr(result: CellResult, rate: float) -> float | str:
    return _flagged(result, rate, members=False, total=np.mean)


def found(result: CellResult, rate: float) -> float | str:
    return _flagged(result, rate, members=True, total=np.sum)


def false(result: CellResult, rate: float) -> float | str:
    return _flagged(result, rate, members=False, total=np.sum)


def _flagged(
    result: CellResult, rate: float, members: bool, total: Callable[[Array], float]
) -> float | str:
    """Totals the flags of the members, or of the non-members, at a threshold aimed at `rate`."""
    scores, member = _first(result, None)
    if not (member == members).any() or (result.hindsight and metrics.why_undefined(member)):
        return UNDEFINED
    if result.hindsight:
        flags: Array | None = metrics.flags_in_hindsight(scores, member, rate)
    else:
        flags = result.flags(len(member), rate)
    return NO_THRESHOLD if flags is None else total(flags[member == members])


def tapc_auc(result: CellResult, goal: float) -> int:
    return _tapc(auc, result, goal)


def tapc_accuracy(result: CellResult, goal: float) -> int:
    return _tapc(accuracy, result, goal)


def _tapc(
    measure: Callable[[CellResult, int], float | str], result: CellResult, goal: float
) -> int:
    """The largest of a hundred evenly spaced sizes at which the measure reaches the goal."""
    total = len(result.scores)
    sizes = {total * step // _COVERAGE_SIZES // 2 * 2 for step in range(1, _COVERAGE_SIZES)}

    def reached(size: int) -> float | None:
        value = measure(result, size)
        return None if isinstance(value, str) else value

    return coverage((sizes | {total}) - {0}, reached, goal)


def mqb(result: CellResult, wanted: int, rate: float) -> int | str:
    """The fewest records that hold `wanted` true positives. Deployed, sizes grow by 2%."""
    if result.hindsight:
        return min_size_in_hindsight(result.scores, result.member, rate, wanted) or NOT_REACHED
    size, total = wanted, len(result.scores)
    while size <= total:
        flags = result.flags(size, rate)
        hits = 0 if flags is None else int((flags & result.member[:size]).sum())
        if hits >= wanted:
            return size
        if size == total:
            break
        size = min(total, max(size + wanted - hits, int(size * _GROWTH)))
    return NOT_REACHED


def mqb_queries(result: CellResult, wanted: int, rate: float) -> int | str:
    size = mqb(result, wanted, rate)
    return size if isinstance(size, str) else result.queries(size)


def mqb_saving(result: CellResult, wanted: int, rate: float) -> float | str:
    """The share of a random ranking's queries that this ranking saves."""
    by_ranking = mqb_queries(result, wanted, rate)
    at_random = mqb_queries(result.changed(ranking=RANDOM), wanted, rate)
    if isinstance(by_ranking, str):
        return by_ranking
    return "random not reached" if isinstance(at_random, str) else 1 - by_ranking / at_random


def recurring(result: CellResult, times: int) -> float:
    """Records that `times` or more of the trials select, as a share of one selection's size."""
    selection = result.selection
    trials = [selection.rows(trial) for trial in range(selection.experiment.trials)]
    return float((np.bincount(np.concatenate(trials)) >= times).sum() / max(1, len(trials[0])))


def _first(result: CellResult, count: int | None) -> tuple[Array, Array]:
    count = result.count if count is None else count
    return result.scores[:count], result.member[:count]
