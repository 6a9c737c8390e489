"""What a new classifier or regressor lost in quality, overall and in each class."""

from collections.abc import Iterable, Iterator

from leakgauge.comparisons.wording import figure
from leakgauge.remedies.costs import Cost
from leakgauge.remedies.officer.leakage import group_title
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import costs as in_detail
from leakgauge.remedies.wording.decisions import coarse_share
from leakgauge.remedies.wording.limits import listed
from leakgauge_models.tasks.traits import ACCURACY, BALANCED, BRIER, LOG_LOSS, R_SQUARED, ROC_AUC

_PLAIN_NAMES = {
    ACCURACY: "overall accuracy",
    BALANCED: "accuracy across classes",
    ROC_AUC: "the order of its scores",
    BRIER: "the reliability of its scores",
    LOG_LOSS: "the reliability of its scores",
    R_SQUARED: "accuracy",
}


def costs(result: HardenResult) -> Iterator[str]:
    yield _main_measure(result.costs[0])
    yield from _against_limits(result)
    yield from _in_classes(result)
    yield from _in_use(result)


def changes_outcomes(result: HardenResult) -> bool:
    """Whether a class clearly lost accuracy, or the scores that decisions rest on have shifted."""
    has_shifted = result.decisions is not None and result.decisions.has_shifted
    return bool(has_shifted or result.moved_scores or in_detail.fallen_classes(result))


def _main_measure(cost: Cost) -> str:
    if cost.change is None or cost.drop is None:
        return "The quality of the two models could not be compared."
    old, new = cost.change.before.value or 0, cost.change.after.value or 0
    if cost.measure == R_SQUARED:
        return (
            f"On unseen records, the new model explains {max(new, 0):.0%} of how the outcome "
            f"varies and the old {max(old, 0):.0%}."
        )
    return f"On unseen records, the new model is right {new:.1%} of the time and the old {old:.1%}."


def _names(costs: Iterable[Cost]) -> str:
    return listed(dict.fromkeys(_PLAIN_NAMES[cost.measure] for cost in costs))


def _against_limits(result: HardenResult) -> Iterator[str]:
    if result.past_limit:
        yield f"It lost more than the owner allows in {_names(result.past_limit)}."
        return
    if worse := [cost for cost in result.costs[1:] if cost.change and cost.change.is_loss]:
        yield f"It is clearly worse in {_names(worse)}."
    if result.lost:
        yield "It no longer gives the scores that the owner's limits are on."
    elif not result.limits:
        yield "No limit was set on the loss of quality."
    elif result.unmeasured:
        yield "Some limits on quality could not be checked."
    elif in_detail.may_understate_loss(result):
        yield "It kept the owner's limits on quality here, but may miss them on other records."
    else:
        yield "It kept the owner's limits on quality."


def _in_classes(result: HardenResult) -> Iterator[str]:
    """Names the class that lost most. The overall figure can hide it."""
    falls = in_detail.fallen_classes(result)
    if not falls:
        if result.task.scores_classes and result.costs[0].change is not None:
            yield "No class was shown to lose accuracy."
        return
    worst, *others = falls
    assert worst.group is not None
    old, new = (
        figure(ACCURACY, side.value, worst.rounding) for side in (worst.before, worst.after)
    )
    more = f", and it fell in {len(others):,} more" if others else ""
    title = group_title(result, "class", worst.group)
    yield f"In {title}, accuracy fell from {old} to {new}{more}."


def _in_use(result: HardenResult) -> Iterator[str]:
    """Says what changes for those whom the model's scores are used to decide on."""
    decisions = result.decisions
    if decisions is not None:
        changed = f"{decisions.changed:,} of {decisions.records:,}"
        if result.are_decisions_private:
            changed = coarse_share(decisions)
        yield f"At the owner's cut-off, {changed} decisions change."
    elif result.moved_scores:
        yield "Its scores have shifted, so any decisions that rest on them need review."
