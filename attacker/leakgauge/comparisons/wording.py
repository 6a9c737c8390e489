"""Changes between audits, as sentences and tables."""

import math
from collections.abc import Sequence

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.plan.runs import masked_name
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.common.names import shortened
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import (
    AUC,
    FELL,
    IDENTIFIED,
    ROSE,
    TOO_FEW,
    WITHIN_CHANCE,
    FigureChange,
)
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.rounding import EXACT, Rounding
from leakgauge.reports.tables import ABSENT, Table, with_interval
from leakgauge_models.tasks.class_scores import LOG_LOSS_FLOOR
from leakgauge_models.tasks.traits import BRIER, OF_SCORES, R_SQUARED, ROC_AUC

_ROUNDING = 1e-9
_NOT_PERCENTAGES = (AUC, R_SQUARED, *OF_SCORES)
# Two AUCs share a page, and one should be high and the other low. So each says whose it is.
_NAMES = {AUC: "the attacker's AUC", ROC_AUC: "the model's ROC AUC", BRIER: "the Brier score"}


def measure_name(measure: str) -> str:
    """Names a measure within a sentence."""
    return _NAMES.get(measure, measure)


def is_percentage(measure: str) -> bool:
    return measure not in _NOT_PERCENTAGES


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def group_title(change: FigureChange) -> str:
    return _group_title(change.by, change.group, change.short_name)


def _group_title(by: str | None, name: str | None, short_name: str | None) -> str:
    if name == POOLED:
        return f"the pool of small groups by {by}"
    return f"{'group' if by == 'column' else by} “{short_name}”"


def title(change: FigureChange) -> str:
    if change.group is None:
        return measure_name(change.measure)
    return f"{change.measure} in {group_title(change)}"


def figure(measure: str, value: float | None, rounding: Rounding = EXACT) -> str:
    return ABSENT if value is None else format(value, _form(measure, rounding))


def amount(measure: str, value: float, sign: str = "", rounding: Rounding = EXACT) -> str:
    """Writes a difference of two figures, which for a share is in percentage points."""
    if not is_percentage(measure):
        return f"{value:{sign}.3f}"
    if rounding.is_coarse(measure):
        points = round(100 * value)
        return f"{points:{sign}d} {'point' if abs(points) == 1 else 'points'}"
    return f"{100 * value:{sign}.1f} points"


def with_range(measure: str, change: Measured, rounding: Rounding = EXACT) -> str:
    """Writes a change with its range, which is rounded outwards as an audit's ranges are."""
    change = rounding.with_range(measure, change)
    if change.value is None:
        return ABSENT
    text = amount(measure, change.value, "+", rounding)
    if change.low is None or change.high is None:
        return text
    low = _rounded_down(change.low)
    high = -_rounded_down(-change.high) + 0.0  # the sum turns -0.0 into 0.0
    ends = (amount(measure, end, "+", rounding).partition(" ")[0] for end in (low, high))
    return f"{text} ({' to '.join(ends)})"


def sentence(change: FigureChange) -> str:
    """Says how a figure moved, and whether chance can explain that."""
    subject, figures = _subject(change), from_to(change)
    size = with_range(change.measure, change.change, change.rounding)
    if change.direction is None:
        return f"{subject} went {figures}. That was not tested: {change.change.reason}."
    if change.direction == WITHIN_CHANCE:
        return f"{subject} went {figures}, which is within chance: {size}."
    if change.direction == TOO_FEW:
        return f"{subject} went {figures}, with {TOO_FEW} a change from chance: {size}."
    return f"{subject} {change.direction} {figures}, by more than chance: {size}."


def brief_sentence(change: FigureChange) -> str:
    """Says the same for a summary, with the range only where the change could be large."""
    if change.direction == WITHIN_CHANCE:
        return f"{_subject(change)} went {from_to(change)}, which is within chance."
    if change.direction in (ROSE, FELL):
        return f"{_subject(change)} {change.direction} {from_to(change)}."
    return sentence(change)


def _subject(change: FigureChange) -> str:
    subject = capitalised(title(change))
    if change.aim:
        subject += f" at a {rate(change.aim)} false-positive rate{_other_aim(change)}"
    return subject


def from_to(change: FigureChange) -> str:
    old = figure(change.measure, change.before.value, change.rounding)
    new = figure(change.measure, change.after.value, change.rounding)
    return f"from {old} to {new}"


def what_remains(audit: StoredAudit) -> list[str]:
    """Says what the last audit of a comparison still found, or could not rule out."""
    figures = audit.figures
    sentences = []
    if (recited := audit.recitation) and recited.detected:
        sentences.append(
            f"The model recites {recited.members:,} of {recited.members_tested:,} "
            f"members, and gives out {recited.unexplained_items:,} of their personal items."
        )
    if figures.upper_bound is not None:
        sentences.append(
            f"These methods now identify at most {up(figures.upper_bound.share)} of members."
        )
        if audit.weaknesses:
            sentences.append("That audit is weak, so a stronger one may identify far more.")
    sentences += possible_in_a_group(audit)
    if figures.unnamed_group_is_worst:
        sentences.append("A group too small to name is far more exposed than any figure shows.")
    worst = figures.worst_group
    if worst is not None and worst.own_threshold is not None:
        names = [group.name for group in figures.groups.get(worst.by, ())]
        by = audit.task.words.group_noun if worst.by == "class" else worst.by
        shown = figures.about.class_name(worst.name) if worst.by == "class" else worst.name
        group = _group_title(by, worst.name, shortened(shown, names))
        share = figure(IDENTIFIED, worst.own_threshold.tpr.value)
        sentences.append(f"In {group}, {share} of members are now identified.")
    if figures.confounded:
        sentences.append(
            "Members and non-members can be told apart without the model, so it may leak more or "
            "less than these shares suggest."
        )
    if figures.policy not in (None, "full scores"):
        sentences.append(f"The policy that was tested: {figures.policy}.")
    return sentences


def possible_in_a_group(audit: StoredAudit) -> list[str]:
    """Where no group beat chance, says how much one could still leak, as the audit's page does."""
    bound = audit.bound_in_a_group
    if audit.figures.worst_group is not None or audit.figures.doubts or bound is None:
        return []
    return [f"In a single {group_noun(audit)}, up to {up(bound)} might still be identifiable."]


def group_noun(audit: StoredAudit) -> str:
    """Names any one of the audit's groups. A regressor has no classes."""
    if audit.task.scores_classes:
        return "class or group"
    if audit.task.predicts_numbers and "column" not in audit.figures.groups:
        return "range of labels"
    return "group"


def tables(comparison: Comparison, suffix: str = "") -> list[Table]:
    """Gives the table of leakage and that of quality, with `suffix` after each title."""
    names = [audit.name for audit in comparison.audits]
    on_leakage = (
        "Each share is that of the run that identified most, at a threshold set against the "
        "group's own non-members. A change has a 95% range, which allows for how many changes are "
        "tested. A range that ends at 0 is of a change that only a second, exact test (a "
        "permutation test) tells from chance."
    )
    on_accuracy = (
        "These are measured on the non-members. A class's accuracy is the share of its records "
        "that the model puts in their class, and balanced accuracy is the mean of those."
    )
    if any(change.measure in OF_SCORES for change in comparison.accuracy):
        on_accuracy += (
            " The model's ROC AUC is the chance that a record of a class outscores a record of "
            "another, and says nothing of leakage. The Brier score and log loss measure the error "
            "of its probabilities, so lower is better. For log loss, a probability is at least "
            f"{LOG_LOSS_FLOOR:g}."
        )
    if comparison.rounding.has_pooled_class:
        on_accuracy += (
            " Small classes are pooled, with a larger one if they are too few together. So that "
            "their sizes cannot be worked out, balanced accuracy is given in whole points."
        )
    return [
        _table(f"Leakage{suffix}", on_leakage, names, comparison.leakage),
        _table(f"The model's quality{suffix}", on_accuracy, names, comparison.accuracy),
    ]


def _table(
    heading: str, caption: str, names: Sequence[str], changes: Sequence[FigureChange]
) -> Table:
    has_aims = any(change.aim for change in changes)
    header = ["", *names, "Change", "Verdict"]
    if has_aims:
        header.append("At an FPR of")
    rows = []
    for change in changes:
        show = with_interval(_form(change.measure, change.rounding))
        row = [
            title(change).removeprefix("the "),
            show(change.before),
            show(change.after),
            with_range(change.measure, change.change, change.rounding),
            change.direction or "not tested",
        ]
        if has_aims:
            row.append(f"{rate(change.aim)}{_other_aim(change)}" if change.aim else ABSENT)
        rows.append(row)
    return Table(heading, caption, header, rows)


def pairing(comparison: Comparison) -> str:
    """Says how many records both audits have. Pairing those lets a test see smaller changes."""
    noun = comparison.before.figures.unit
    if lacking := [audit.name for audit in comparison.audits if audit.outcomes is None]:
        return (
            f"No {noun} were paired, since there is no outcomes.safetensors for "
            f"{' and '.join(lacking)}. With the whole folder of an audit by this release, smaller "
            "changes can be told from chance."
        )
    if comparison.has_same_records:
        return f"All {comparison.paired:,} {noun} are in both audits, and were paired."
    return (
        f"{comparison.paired:,} {noun} are members in both audits, or non-members in both, and "
        "were paired."
    )


def unnamed_group(audit: StoredAudit) -> list[str]:
    if not audit.figures.unnamed_group_is_worst:
        return []
    return [f"In {audit.name}, a group too small to name is far more exposed than any named here."]


def cautions(comparison: Comparison) -> list[str]:
    """Says why a rise could be hidden, and how the audits differ apart from their models."""
    return [*hidden_rises(comparison), *differences(comparison)]


def hidden_rises(comparison: Comparison) -> list[str]:
    """Gives each reason why leakage could have risen without the figures showing it."""
    return [
        f"A rise may be hidden: {obstacle.reason}. {obstacle.remedy}"
        for obstacle in obstacles(comparison)
    ]


def differences(comparison: Comparison) -> list[str]:
    """Says how the audits differ, apart from their models."""
    old, new = comparison.before.figures, comparison.after.figures
    found = []
    if of_recipes := [audit.name for audit in comparison.audits if audit.figures.recipe_audit]:
        found.append(
            f"The figures of {' and of '.join(of_recipes)} describe a way of training (a recipe), "
            "and not a deployed model itself. No non-members were given, so a stand-in model was "
            "trained on three quarters of the members, and attacked."
        )
    for audit in comparison.audits:
        if audit.detection and audit.detection.knows_part_of_training_set:
            found.append(
                f"The finding of {audit.name} is that of a stronger attacker, who already knows "
                "part of the training set."
            )
    if (comparison.before.recitation is None) != (comparison.after.recitation is None):
        found.append("Only one of the audits tested recitation, so that was not compared.")
    if old.policy and new.policy and old.policy != new.policy:
        found.append(f"The policy changed too, from “{old.policy}” to “{new.policy}”.")
    if any(audit.has_attackers_threshold for audit in comparison.audits):
        found.append(
            "An earlier release's share is at the attacker's own threshold, and not at a fixed "
            "false-positive rate. It judged no group against its own non-members, so no group was "
            "compared."
        )
    elif unmatched := comparison.unmatched_groups:
        found.append(f"Groups with no match in the other audit were not compared: {unmatched}.")
    if untested := comparison.untested_groups:
        found.append(
            f"Groups that the audits held to different false-positive rates were not compared: "
            f"{len(untested)}. With the whole folder of each audit, they would be."
        )
    if differ_in_strength(comparison):
        found.append(
            "The audits differ in methods, references or budget, which can move the figures."
        )
    if (old.confounded or new.confounded) and comparison.has_same_records:
        found.append(
            "The result is confounded: members and non-members differ in ways that show without "
            "the model. Both shares include what that difference reveals."
        )
    return found


def differ_in_strength(comparison: Comparison) -> bool:
    """Whether the audits differ in their methods, references or budget."""
    old, new = comparison.before.figures, comparison.after.figures
    # An earlier release did not record the count.
    counts = {old.references.count, new.references.count} - {None}
    # Against a model that was tuned on masked records, each run is also made with those.
    old_runs, new_runs = (
        {run.name.removesuffix(masked_name("")) for run in figures.runs} for figures in (old, new)
    )
    return (
        old_runs != new_runs
        or len(counts) > 1
        or old.references.matched != new.references.matched
        or old.share_scored != new.share_scored
    )


def _other_aim(change: FigureChange) -> str:
    if not change.at_other_aim:
        return ""
    return f" (the page of {' and '.join(change.at_other_aim)} has a lower one)"


def _rounded_down(value: float) -> float:
    """Rounds to three decimals, which is a tenth of a point."""
    return math.floor(1000 * value + _ROUNDING) / 1000


def _form(measure: str, rounding: Rounding) -> str:
    if rounding.is_coarse(measure):
        return ".0%"
    return ".1%" if is_percentage(measure) else ".3f"
