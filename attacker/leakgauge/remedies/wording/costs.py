"""What the new model cost in quality, and which limits it kept."""

from collections.abc import Iterator
from itertools import groupby

from leakgauge.audits.check.answers import policy_of
from leakgauge.comparisons import wording
from leakgauge.comparisons.figure_change import FigureChange
from leakgauge.comparisons.wording import capitalised, measure_name
from leakgauge.remedies.costs import Cost
from leakgauge.remedies.measurable import Gap
from leakgauge.remedies.options import Option
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import limits
from leakgauge.remedies.wording.limits import limit_size, listed, losses

_SMALLEST_SHOWN = 0.0005  # a smaller drop would be written as 0
_MOST_CLASSES = 3  # whose fall is spelt out
_NO_ANSWERS = Gap("the first audit has too little of your model's answers", True)


def in_lead(result: HardenResult) -> str:
    """Says what got worse, whether that is within the limits, and what was not held."""
    drops = {cost.measure: cost.drop for cost in result.costs if cost.drop is not None}
    worse = {measure: drop for measure, drop in drops.items() if drop >= _SMALLEST_SHOWN}
    held = {measure: drop for measure, drop in worse.items() if measure in result.limits}
    free = {measure: drop for measure, drop in worse.items() if measure not in held}
    sentences = []
    if held:
        sentences.append(f"It cost {losses(held, result.rounding)}.")
    elif drops and not free and not result.unmeasured:
        sentences.append("It is no worse in any measure of quality.")
    elif others := [measure_name(measure) for measure in drops if measure not in free]:
        sentences.append(f"It is no worse in {listed(others)}.")
    kept = [measure_name(cost.measure) for cost in result.costs if cost.is_kept]
    if kept and not result.past_limit:
        # Where some limit was not measured, it must not seem to be among these.
        which = f" on {listed(kept)}" if result.unmeasured else ""
        doubt = ""
        if unsure := _unsure(result):
            which_limit = "a limit" if unsure[1:] else f"the limit in {unsure[0]}"
            doubt = f", but the non-members are too few to rule out a loss past {which_limit}"
        sentences.append(f"That is within the {'limits' if kept[1:] else 'limit'}{which}{doubt}.")
    if free:
        lost = losses(free, result.rounding)
        sentences.append(f"It {'also ' if held else ''}cost {lost}, where no limit was set.")
    return " ".join([*sentences, *_falls_in_classes(result), *not_held(result)])


def _falls_in_classes(result: HardenResult) -> Iterator[str]:
    """Says in which classes accuracy clearly fell. The overall measures can hide that."""
    falls = fallen_classes(result)
    yield from map(wording.brief_sentence, falls[:_MOST_CLASSES])
    if rest := falls[_MOST_CLASSES:]:
        yield f"It fell in {len(rest)} more, which the page's table of quality names."


def not_held(result: HardenResult) -> Iterator[str]:
    """Says which limits could not be checked on the owner's own model, and why."""
    unknown = [cost.measure for cost in result.unmeasured if cost.measure not in result.lost]
    for gap, group in groupby(unknown, key=lambda name: result.gaps.get(name, _NO_ANSWERS)):
        names = [measure_name(measure) for measure in group]
        subject = f"{listed(names)} {'was' if len(names) == 1 else 'were'}"
        if gap.is_held_in_search:
            yield (
                f"Since {gap.reason}, {subject} held to the limit only in the search, against "
                "copies of your model."
            )
        else:
            yield f"Since {gap.reason}, {subject} neither measured nor held."


def in_detail(result: HardenResult) -> Iterator[str]:
    """Gives the clear losses with their ranges, and how the search came to this model."""
    assert result.comparison is not None
    yield _before_and_after(result)
    changes = (cost.change for cost in result.costs if cost.change)
    yield from (wording.sentence(change) for change in changes if change.is_loss)
    yield from _missed_limits(result)
    if unsure := _unsure(result):
        yield (
            "The non-members are too few to rule out a loss past the limit in "
            f"{listed(unsure)} on other records."
        )
    yield from _after_misses(result)
    yield from map(wording.sentence, fallen_classes(result)[:_MOST_CLASSES])


def in_brief(result: HardenResult) -> Iterator[str]:
    """Gives the caveats on the cost that the lead leaves out."""
    yield from _missed_limits(result)
    if result.search.misses:
        yield "The non-members helped to choose it, so its figures on them are a little optimistic."


def _before_and_after(result: HardenResult) -> str:
    first, *others = [cost.change for cost in result.costs if cost.change]
    parts = [f"{capitalised(measure_name(first.measure))} went {wording.from_to(first)}"]
    parts += [f"{measure_name(change.measure)} {wording.from_to(change)}" for change in others]
    return f"{listed(parts)}."


def fallen_classes(result: HardenResult) -> list[FigureChange]:
    """Gives each class or pool whose accuracy fell by more than chance, with the worst first."""
    assert result.comparison is not None
    by_class = (change for change in result.comparison.accuracy if change.group is not None)
    return sorted((change for change in by_class if change.is_loss), key=lambda each: each.size)


def _unsure(result: HardenResult) -> list[str]:
    """Names the measures that kept their limits here, and may not do so on other records."""
    return [measure_name(cost.measure) for cost in result.costs if _may_be_past(cost)]


def may_understate_loss(result: HardenResult) -> bool:
    """Whether the true loss may be past a limit that the measured one keeps."""
    return bool(_unsure(result) or result.search.misses or any(measured_unevenly(result)))


def _may_be_past(cost: Cost) -> bool:
    if not cost.is_kept or cost.limit is None or cost.drop_range is None:
        return False
    return cost.drop_range[1] > cost.limit


def _missed_limits(result: HardenResult) -> Iterator[str]:
    yield from map(_missed, result.past_limit)
    if drops := {cost.measure: cost.drop or 0 for cost in result.past_limit}:
        flags = limits.flags_to_allow(drops, result.goal.limits, result.task, result.rounding)
        yield f"To allow that cost, give {flags}."


def _missed(cost: Cost) -> str:
    assert cost.limit is not None
    is_clear = cost.drop_range is not None and cost.drop_range[0] > cost.limit
    luck = "" if is_clear else ", though chance could explain the miss"
    return (
        f"The loss in {measure_name(cost.measure)} is past the limit of "
        f"{limit_size(cost.measure, cost.limit)}, which the search expected it to keep{luck}."
    )


def _after_misses(result: HardenResult) -> Iterator[str]:
    """Says which models were trained first, and lost too much on the non-members."""
    set_aside = []
    for option, drops in result.search.misses.items():
        lost = losses(limits.past_limits(drops, result.limits), result.rounding)
        set_aside.append(f"one with {_as_against_chosen(result, option)}, which lost {lost}")
    if set_aside:
        yield (
            f"Before this model, harden trained and set aside {'; and '.join(set_aside)}. So the "
            "non-members helped to choose it, and its figures on them are a little optimistic."
        )


def _as_against_chosen(result: HardenResult, option: Option) -> str:
    """Names an option, or only its curve if that is all in which the chosen one differs."""
    chosen = result.search.chosen
    if chosen is None or not option.trains_like(chosen):
        return option.name
    if option.curve is None:
        return "the same training and no curve"
    return f"the same training and {'another' if chosen.curve else 'a'} curve"


def measured_unevenly(result: HardenResult) -> Iterator[str]:
    """Says where an endpoint's quality was measured otherwise than a file's would be."""
    if result.after is None:
        return
    if policy_of(result.plan.audit.setup.description).noise:
        yield (
            "Your endpoint's accuracy was measured with its noise, and the new model's without. So "
            "the new model may have lost more than is shown."
        )
    if result.before.outcomes is not None and result.before.outcomes.is_partly_answered:
        yield (
            "The cost was measured only on the non-members that your endpoint was asked about, "
            "which are no fair sample of them."
        )


def price_of(result: HardenResult, option: Option) -> str:
    """What an option should lose past the limits, such as "2.1 points in accuracy"."""
    return losses(_excessive_drops(result, option), result.rounding)


def how_to_take(result: HardenResult, option: Option) -> str:
    """Gives the flags under which an option would fit."""
    drops = _excessive_drops(result, option)
    flags = limits.flags_to_allow(drops, result.goal.limits, result.task, result.rounding)
    return f"To take it, give {flags}"


def _excessive_drops(result: HardenResult, option: Option) -> dict[str, float]:
    """Gives an option's drops that are past their limits, or else that of the main measure."""
    expected = {name: drop.value for name, drop in result.search.estimates[option].drops.items()}
    drops = expected | result.search.misses.get(option, {})
    main = result.task.main_quality
    return limits.past_limits(drops, result.limits) or {main: max(0, drops[main])}
