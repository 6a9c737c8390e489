"""How many decisions change at the owner's cut-off."""

from collections.abc import Iterator

from leakgauge.audits.judge.groups import SMALLEST_GROUP
from leakgauge.remedies.cut_off import ChangedDecisions, CutOff
from leakgauge.remedies.folder import RETRAINING_FILE
from leakgauge.remedies.result import HardenResult

_COARSE_STEP = 5  # percentage points


def in_lead(result: HardenResult) -> Iterator[str]:
    """Gives the sentences on --cut-off. There are none without it."""
    cut_off, decisions = result.goal.cut_off, result.decisions
    if cut_off is None:
        return
    if decisions is None:
        yield "The decisions at your cut-off were not compared, for lack of both models' scores."
    elif result.are_decisions_private:
        yield _without_figures(decisions)
    else:
        yield _with_figures(result, decisions)
        yield from _other_class(result)


def scored(result: HardenResult, cut_off: CutOff) -> str:
    """Names what the cut-off is compared with."""
    if result.task.predicts_numbers:
        return "the prediction"
    if cut_off.class_name is None:
        return "the highest probability"
    return f"the probability of class “{result.class_name(cut_off.class_name)}”"


def _with_figures(result: HardenResult, decisions: ChangedDecisions) -> str:
    ways = f"{decisions.rose_above:,} now reach it, and {decisions.fell_below:,} no longer do"
    if decisions.changed_class:
        ways += f", while {decisions.changed_class:,} reach it with another class"
    before, after = decisions.shares
    return (
        f"At a cut-off of {decisions.cut_off.value:g} on {scored(result, decisions.cut_off)}, "
        f"{decisions.changed:,} of {decisions.records:,} decisions on the non-members change: "
        f"{ways}. The share at or above it goes from {before:.1%} to {after:.1%}."
    )


def _other_class(result: HardenResult) -> Iterator[str]:
    """Gives the other class's figures too, where the owner did not say which she meant."""
    other = result.decisions_of_other_class
    if other is not None:
        before, after = other.shares
        yield (
            f"If your cut-off is on {scored(result, other.cut_off)} instead, {other.changed:,} "
            f"change, and the share goes from {before:.1%} to {after:.1%}."
        )


def coarse_share(decisions: ChangedDecisions) -> str:
    """Says how many decisions change, too roughly to describe a few people."""
    percent = 100 * decisions.changed / max(decisions.records, 1)
    if decisions.changed < SMALLEST_GROUP:
        return f"fewer than {SMALLEST_GROUP}"
    if percent < _COARSE_STEP:
        return f"fewer than {_COARSE_STEP}% of the"
    return f"about {_COARSE_STEP * round(percent / _COARSE_STEP)}% of the"


def _without_figures(decisions: ChangedDecisions) -> str:
    changed = coarse_share(decisions)
    return (
        f"At your cut-off of {decisions.cut_off.value:g}, {changed} decisions on the non-members "
        "change. The exact figures could describe a few people, so they are only in "
        f"{RETRAINING_FILE}, which is private. Read them before you release the model."
    )
