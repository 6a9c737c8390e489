"""What harden's report says in words: its verdict, what changed, and what qualifies that."""

from collections.abc import Callable, Iterator

from leakgauge.audits.write.page import guarantee
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FELL, FigureChange
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.comparisons.wording import amount
from leakgauge.remedies.folder import RETRAINING_FILE
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.result import HardenResult
from leakgauge.reports.tables import with_interval
from leakgauge_models.tasks.traits import ACCURACY, R_SQUARED
from leakgauge_models.training import CloneTrainer

Describe = Callable[[FigureChange], str]
_USUALLY_TOLERATED = 10


def verdict(result: HardenResult) -> Iterator[str]:
    """Gives the first paragraphs: the severity before and after, and what follows from it."""
    before, after = result.severities
    if result.after is None:
        yield f"The model was not hardened, and its severity remains “{before}”."
        return
    yield f"{_lead(result)} The severity was “{before}” before, and is “{after}” after."
    if result.failures:
        yield f"Do not release it yet: {'; '.join(result.failures)}."
    elif result.after.document["gate_failures"] is not None:
        yield "The new model passed the release gate."
    if obstacle := result.obstacle:
        yield obstacle.remedy
    elif after == "high":
        yield (
            "A larger --max-accuracy-drop may allow a stronger remedy. To have harden fail on "
            "such a result, give --fail-above or --fail-above-group."
        )
    if result.weakness_accepted:
        yield (
            "The new model's audit is weak, which --accept-weak accepted, so the model may leak "
            f"far more than it shows. {' '.join(result.after.weaknesses)}"
        )


def _lead(result: HardenResult) -> str:
    before, after = result.severities
    if after == "high":
        return f"The new model {'still leaks' if before == 'high' else 'leaks'} badly."
    if result.obstacle:
        return "It is not known whether the new model is safer."
    if result.failures:
        return "The new model does not meet what was asked."
    if after == "not detected":
        return "No leakage was detected in the new model, which does not show that it is private."
    return "The new model still leaks." if before != "not detected" else "The new model leaks."


def outcome(result: HardenResult) -> Iterator[str]:
    """Says what the new model leaks and what it cost, or why none was written."""
    comparison = result.comparison
    if comparison is None:
        yield from _why_no_model(result)
        return
    yield _trained_with(result)
    yield " ".join(
        [
            *_leakage(comparison, wording.sentence),
            *_worst_groups(comparison),
            *wording.possible_in_a_group(comparison.after),
        ]
    )
    yield " ".join(_accuracy(result, comparison, wording.sentence))
    yield _quota(result, comparison.after)


def brief_outcome(result: HardenResult) -> Iterator[str]:
    """Says the same for the summary, without ranges, quotas and the old model's groups."""
    comparison = result.comparison
    if comparison is None:
        yield from _why_no_model(result)
        return
    yield _trained_with(result)
    leakage = _leakage(comparison, wording.brief_sentence)
    yield " ".join([*leakage, *wording.what_remains(comparison.after)])
    yield " ".join(_accuracy(result, comparison, wording.brief_sentence))


def _trained_with(result: HardenResult) -> str:
    assert result.shown is not None
    return f"{result.model_file} was trained with {result.shown.name}, and audited afresh."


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


def _accuracy(result: HardenResult, comparison: Comparison, describe: Describe) -> Iterator[str]:
    for change in result.accuracies:
        yield describe(change)
    if not result.past_limit:
        yield f"That is within the limit of {_limit(result)}."
    if [change.measure for change in result.accuracies] == [ACCURACY]:
        yield (
            "The first audit has no answers by class, so balanced accuracy was held to the limit "
            "only in the search."
        )
    for change in result.past_limit:
        # A drop is a negative change, so the top of its range is the smallest drop.
        smallest_drop = -(change.change.high or 0)
        is_clear = smallest_drop > result.search.limit
        luck = "" if is_clear else ", though chance could explain the miss"
        yield (
            f"The drop in {change.measure} is past the limit of {_limit(result)}, which the search "
            f"expected it to keep{luck}."
        )
    for option, drops in result.search.misses.items():
        measure = max(drops, key=drops.__getitem__)
        yield (
            f"It replaces a model with {option.name}, which lost {amount(measure, drops[measure])} "
            f"of {measure} on the same non-members. As they helped to choose it, its accuracy on "
            "them is a little optimistic."
        )
    if any(result.search.allowances.values()):
        yield (
            "After that miss, every option's estimated accuracy was lowered by as much as the miss "
            "had been underestimated. So an option that is shown as past the limit might keep it."
        )
    by_class = [change for change in comparison.accuracy if change.group is not None]
    worst_class = min(by_class, key=lambda change: change.size, default=None)
    if worst_class is not None and worst_class.direction == FELL:
        yield describe(worst_class)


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
    yield f"No option fits the limit of {_limit(result)}, so no model was written."
    yield (
        f"The nearest is {nearest.name}. It should lose {_price(result, nearest)}. In the search, "
        f"it brought the share of members identified from {unchanged.identified:.1%} to "
        f"{estimate.identified:.1%}, and in the worst group from {unchanged.worst_group:.1%} to "
        f"{estimate.worst_group:.1%}. To take it, give --max-accuracy-drop {up(estimate.drop)}; "
        "the search's models are kept."
    )
    if not result.search.fits(UNCHANGED):
        yield (
            f"Even unchanged, retraining loses {_price(result, UNCHANGED)}. Your training has "
            "something that its copies lack: give it with --trainer."
        )


def _limit(result: HardenResult) -> str:
    limit = result.search.limit
    if result.main_measure == R_SQUARED:
        return f"{limit:g}"
    return f"{100 * limit:g} {'point' if limit == 0.01 else 'points'}"


def _price(result: HardenResult, option: Option) -> str:
    """The largest drop that an option should cause, such as "2.1 points of accuracy"."""
    drops = result.search.estimates[option].drops
    measure = max(drops, key=lambda name: drops[name].value)
    return f"{amount(measure, drops[measure].value)} of {measure}"


def caveats(result: HardenResult) -> list[str]:
    """Gives all that must be read with the outcome. The summary has these too."""
    return [
        *guarantee.sentences(result.guarantee),
        *_missing_guarantee(result),
        *_doubts(result),
        *_recipe(result),
    ]


def _recipe(result: HardenResult) -> Iterator[str]:
    """With a new model, the comparison of the two audits says that they are of recipes."""
    if result.before.figures.recipe_audit is None:
        return
    if result.after:
        yield "The new model was trained on all the members, with its stand-in's settings."
    else:
        yield (
            "No non-members were given, so these figures describe your way of training (the "
            "recipe), and not the deployed model itself."
        )


def _missing_guarantee(result: HardenResult) -> Iterator[str]:
    search, asked = result.search, result.plan.privacy
    if asked is None or (search.chosen and search.is_private(search.chosen)):
        return
    lead = "The new model is not by DP-SGD to your --epsilon. " if search.chosen else ""
    if private := [option for option in search.tried if search.is_private(option)]:
        best = min(private, key=lambda option: search.estimates[option].drop)
        yield (
            f"{lead}DP-SGD at {asked} should lose {_price(result, best)}. To take it, give "
            f"--max-accuracy-drop {up(search.estimates[best].drop)}."
        )
    else:
        yield f"{lead}DP-SGD failed to train. {RETRAINING_FILE} says why."


def _doubts(result: HardenResult) -> Iterator[str]:
    old = result.before.figures
    if old.leakage_detected is False:
        yield "The first audit detected no leakage, so there may have been nothing to mend."
    if result.before.weaknesses and not result.obstacle and not result.weakness_accepted:
        yield "The first audit is weak, so your own model may leak far more than it shows."
    if result.comparison:
        if result.obstacle is None:  # or else the top of the page has named it
            for obstacle in obstacles(result.comparison):
                yield f"A rise may be hidden: {obstacle.reason}."
        yield from wording.differences(result.comparison)
    elif old.unnamed_group_is_worst:
        yield "A group too small to name is far more exposed than any named here."
    if result.removed_model:
        yield "The model of an earlier run into this folder was removed."
    if result.is_partial:
        yield "An audit could not score every record, so the model may leak far more."
    if result.after and isinstance(result.trainer, CloneTrainer) and result.trainer.assumptions:
        yield (
            "The new model has only the settings that your model's file records. "
            f"{result.trainer.assumptions[-1]}"
        )
    if old.doubts:
        yield f"The first audit may understate leakage. {' '.join(old.doubts)}"


def method(result: HardenResult) -> Iterator[str]:
    """Says how the figures were measured, and what they do not cover."""
    trainer = result.trainer
    yield (
        "The search judged each option's accuracy on members that its trial models had not "
        "trained on. Accuracy before and after is measured on the non-members. The new model was "
        "attacked afresh, with new reference models that were trained as it was."
    )
    if result.after:
        yield "Both audits are in full in before/index.html and after/index.html."
    else:
        yield "The audit is in before/index.html."
    yield from trainer.assumptions
    if copies := result.plan.audit.setup.records.copies:
        yield f"{copies:,} rows that repeat another were left out, of training too."
    if result.after and trainer.privacy:
        yield guarantee.scope()
    elif result.after:
        yield (
            "These settings add no guarantee. They reduce what these attacks find, and an unusual "
            "record can stay far more exposed than its group."
        )
    for option in result.search.failures:
        yield f"{option.name} could not be trained. {RETRAINING_FILE} says why."
