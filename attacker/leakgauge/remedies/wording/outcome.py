"""How the new model was made and what it leaks, or why none was written."""

from collections.abc import Callable, Iterator

from leakgauge.audits.write.page.numbers import rate
from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FigureChange
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.options import UNCHANGED
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import costs, lead, limits, private_ebm, scores
from leakgauge.reports.tables import with_interval

Describe = Callable[[FigureChange], str]
_USUALLY_TOLERATED = 10


def in_detail(result: HardenResult) -> Iterator[str]:
    """Says what the new model leaks and what it cost, or why none was written."""
    comparison = result.comparison
    if comparison is None:
        yield from _why_no_model(result)
        return
    yield " ".join([_trained_with(result), *_how_made(result)])
    yield from private_ebm.how_to_call(result)
    yield " ".join(
        [
            *_leakage(comparison, wording.sentence),
            *_worst_groups(comparison),
            *wording.possible_in_a_group(comparison.after),
        ]
    )
    yield " ".join(costs.in_detail(result))
    yield _quota(result, comparison.after)


def in_brief(result: HardenResult) -> Iterator[str]:
    """Gives the terminal the remedy's name, and the caveats that the lead does not have."""
    comparison = result.comparison
    if comparison is None:
        yield from _why_no_model(result)
        return
    yield " ".join([_trained_with(result), *scores.on_tilt(result), *costs.in_brief(result)])
    _, *rises = _leakage(comparison, wording.brief_sentence)
    remains = wording.what_remains(comparison.after)
    if lead.gives_bound_in_a_group(result):
        in_lead = wording.possible_in_a_group(comparison.after)
        remains = [sentence for sentence in remains if sentence not in in_lead]
    yield " ".join([*rises, *remains])


def _trained_with(result: HardenResult) -> str:
    assert result.shown is not None
    return f"{result.model_file} was trained with {result.shown.name}."


def _how_made(result: HardenResult) -> Iterator[str]:
    """Explains the steps that a change of settings does not describe."""
    if result.trainer.distillation:
        yield (
            "It was distilled: it learned from made-up records near the members, each labelled by "
            "a teacher model that had not seen the members that it was made from."
        )
    yield from scores.on_curve(result)
    yield from scores.on_tilt(result)


def _leakage(comparison: Comparison, describe: Describe) -> list[str]:
    """The overall share identified, and any other figure of leakage that rose."""
    rises = [rise for rise in comparison.rises if rise is not comparison.share]
    return [describe(change) for change in [comparison.share, *rises]]


def _worst_groups(comparison: Comparison) -> Iterator[str]:
    for when, audit, worst in zip(
        ("Before", "After"), comparison.audits, comparison.worst_groups, strict=True
    ):
        lead = f"{when}, the worst of the groups that beat chance on their own is"
        if audit.figures.unnamed_group_is_worst:
            yield f"{when}, a group too small to name is far more exposed than any named here."
            lead = "Of the named groups that beat chance on their own, the most exposed is"
        if worst is not None:
            share = worst.before if audit is comparison.before else worst.after
            yield (
                f"{lead} {wording.group_title(worst)}, with {with_interval('.1%')(share)} "
                f"identified at a {rate(worst.aim or 0)} false-positive rate."
            )
        elif comparison.group_shares and not audit.figures.worst_group:
            yield f"{when}, no named group beat chance on its own."


def _quota(result: HardenResult, after: StoredAudit) -> str:
    if result.obstacle:
        return "The new model's audit does not show what quota is needed."
    quota = result.quotas(after)[_USUALLY_TOLERATED]
    if quota is None:
        if result.is_cut_short:
            return "The audit's queries were capped, so it does not show what quota is needed."
        return f"No run identified more than {_USUALLY_TOLERATED} members, even with no quota."
    luck = "" if after.detection else " They are no more than guessing would flag."
    return (
        f"A quota of {quota:,} queries for each client (serve --quota {quota}) holds these attacks "
        f"to {_USUALLY_TOLERATED} members.{luck} One query is still enough to test one person."
    )


def _why_no_model(result: HardenResult) -> Iterator[str]:
    nearest = result.shown
    if nearest is None:
        yield "No option leaks less than the model as it is, so no model was written."
        return
    estimate = result.search.estimates[nearest]
    unchanged = result.search.estimates[UNCHANGED]
    allowed = limits.all_limits(result.limits)
    yield f"No option fits the limit of {allowed}. So no model was written."
    yield (
        f"The nearest is {nearest.name}. It should lose "
        f"{costs.price_of(result, nearest)}. In the search, it brought the share of members "
        f"identified from {unchanged.identified:.1%} to {estimate.identified:.1%}, and in the "
        f"worst group from {unchanged.worst_group:.1%} to {estimate.worst_group:.1%}. "
        f"{costs.how_to_take(result, nearest)}; the search's models are kept."
    )
    if not result.search.fits(UNCHANGED):
        yield (
            f"Even unchanged, retraining loses {costs.price_of(result, UNCHANGED)}. Your training "
            "has something that its copies lack: give it with --trainer."
        )
