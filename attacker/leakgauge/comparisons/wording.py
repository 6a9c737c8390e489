"""Changes between audits, as sentences and tables."""

import math
from collections.abc import Sequence

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.common.names import shortened
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.steps import AUC, IDENTIFIED, TOO_FEW, WITHIN_CHANCE, Change, Step
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.evaluation.accuracy import R_SQUARED
from leakgauge.evaluation.intervals import Measured
from leakgauge.reports.tables import ABSENT, Table, with_interval

_ROUNDING = 1e-9


def group_title(change: Change) -> str:
    if change.group == POOLED:
        return f"the pool of small groups by {change.by}"
    return f"{'group' if change.by == 'column' else change.by} “{change.short_name}”"


def title(change: Change) -> str:
    if change.group is None:
        return change.measure
    return f"{change.measure} in {group_title(change)}"


def figure(measure: str, value: float | None) -> str:
    return ABSENT if value is None else format(value, _form(measure))


def amount(measure: str, value: float, sign: str = "") -> str:
    """A difference of two figures."""
    return f"{value:{sign}.3f}" if _form(measure) == ".3f" else f"{100 * value:{sign}.1f} points"


def with_range(measure: str, change: Measured) -> str:
    """A change with its range, which is rounded outwards as an audit's ranges are."""
    if change.value is None:
        return ABSENT
    text = amount(measure, change.value, "+")
    if change.low is None or change.high is None:
        return text
    ends = _rounded_down(change.low), -_rounded_down(-change.high) + 0.0  # never "-0.0"
    low, high = (amount(measure, end, "+").split()[0] for end in ends)
    return f"{text} ({low} to {high})"


def sentence(change: Change) -> str:
    old, new = (figure(change.measure, each.value) for each in (change.before, change.after))
    name, by = title(change), with_range(change.measure, change.change)
    name = f"{name[0].upper()}{name[1:]}"
    if change.aim:
        name += f" at a {rate(change.aim)} FPR{_other_aim(change)}"
    if change.direction is None:
        return f"{name} went from {old} to {new}. That was not tested: {change.change.reason}."
    if change.direction == WITHIN_CHANCE:
        return f"{name} went from {old} to {new}, which is within chance: {by}."
    if change.direction == TOO_FEW:
        return f"{name} went from {old} to {new}, with {TOO_FEW} a change from chance: {by}."
    return f"{name} {change.direction} from {old} to {new}, by more than chance: {by}."


def brief_sentence(change: Change) -> str:
    """Says what changed for a summary, which leaves the range to the page."""
    old, new = (figure(change.measure, side.value) for side in (change.before, change.after))
    name = title(change)
    name = f"{name[0].upper()}{name[1:]}"
    if change.aim:
        name += f" at a {rate(change.aim)} false-positive rate"
    if change.direction == WITHIN_CHANCE:
        return f"{name} went from {old} to {new}, which is within chance."
    if change.direction in ("rose", "fell"):
        return f"{name} {change.direction} from {old} to {new}."
    return sentence(change)  # one that could not be tested needs its reason, or its range


def what_remains(audit: StoredAudit) -> list[str]:
    """What the last audit of a comparison still found, or could not rule out."""
    figures, sentences = audit.figures, []
    if (bound := figures.upper_bound) is not None:
        sentences.append(
            f"In the latest audit, these methods identify at most {up(bound.share)} of members."
        )
    if figures.unnamed_group_is_worst:
        sentences.append(
            "In the latest audit, a group too small to name is far more exposed than any figure "
            "here shows."
        )
    worst = figures.worst_group
    if worst is not None and worst.own_threshold is not None:
        name = shortened(worst.name, [group.name for group in figures.groups[worst.by]])
        sentences.append(
            f"The most exposed named group is now “{name}”, with "
            f"{figure(IDENTIFIED, worst.own_threshold.tpr.value)} of its members identified."
        )
    if figures.confounded:
        sentences.append(
            "Members and non-members can be told apart without the model, so it may leak more or "
            "less than these shares suggest."
        )
    if figures.policy not in (None, "full scores"):
        sentences.append(f"The policy that was tested: {figures.policy}.")
    return sentences


def table(heading: str, caption: str, names: Sequence[str], found: Sequence[Change]) -> Table:
    header = ["", *names, "Change", "Verdict"]
    rows = [
        [
            title(each),
            *(with_interval(_form(each.measure))(side) for side in (each.before, each.after)),
            with_range(each.measure, each.change),
            each.direction or "not tested",
        ]
        for each in found
    ]
    if any(each.aim for each in found):
        header.append("At an FPR of")
        for row, each in zip(rows, found, strict=True):
            row.append(f"{rate(each.aim)}{_other_aim(each)}" if each.aim else ABSENT)
    return Table(heading, caption, header, rows)


def tables(step: Step, suffix: str = "") -> list[Table]:
    names = step.before.name, step.after.name
    leakage = (
        "Each share is at a threshold set against that group's own non-members, by the run that "
        "identified most. Changes have 95% ranges, which allow for the number of them. A range "
        "ends at 0 where only a permutation test tells the change from chance."
    )
    accuracy = (
        "On the non-members. A class's accuracy is the share of its records that get their class, "
        "and balanced accuracy is the mean of those."
    )
    return [
        table(f"Leakage{suffix}", leakage, names, step.leakage),
        table(f"Accuracy{suffix}", accuracy, names, step.accuracy),
    ]


def pairing(step: Step) -> str:
    noun = step.before.figures.unit
    if bare := [each.name for each in (step.before, step.after) if each.outcomes is None]:
        return (
            f"No {noun} were paired, since there is no outcomes.safetensors for "
            f"{' and '.join(bare)}. With the whole folder of an audit by this release, smaller "
            "changes can be told from chance."
        )
    if step.has_same_records:
        return f"All {step.paired:,} {noun} are in both audits, and were paired."
    return f"{step.paired:,} {noun} are in both audits, on the same side, and were paired."


def unnamed_group(audit: StoredAudit) -> list[str]:
    if not audit.figures.unnamed_group_is_worst:
        return []
    return [f"In {audit.name}, a group too small to name is far more exposed than any named here."]


def cautions(step: Step) -> list[str]:
    """Why a rise could be hidden, and how the audits differ apart from their models."""
    hidden = [f"A rise may be hidden: {each.reason}. {each.remedy}" for each in obstacles(step)]
    return [*hidden, *differences(step)]


def differences(step: Step) -> list[str]:
    """How the audits differ, apart from their models."""
    old, new = step.before.figures, step.after.figures
    found = []
    if old.policy and new.policy and old.policy != new.policy:
        found.append(f"The policy changed too, from “{old.policy}” to “{new.policy}”.")
    if step.before.has_attackers_threshold or step.after.has_attackers_threshold:
        found.append(
            "An earlier release's share is at the attacker's own threshold, and not at a fixed "
            "FPR. It judged no group against its own non-members, so no group was compared."
        )
    elif step.unmatched_groups:
        found.append(
            f"Groups with no match in the other audit were not compared: {step.unmatched_groups}."
        )
    if _differ_in_strength(step):
        found.append(
            "The audits differ in methods, references or budget, which can move the figures."
        )
    if (old.confounded or new.confounded) and step.has_same_records:
        found.append(
            "The files are confounded, so both shares include what their difference reveals."
        )
    return found


def _differ_in_strength(step: Step) -> bool:
    old, new = step.before.figures, step.after.figures
    # An earlier release did not record the count.
    counts = {old.references.count, new.references.count} - {None}
    return (
        {run.name for run in old.runs} != {run.name for run in new.runs}
        or len(counts) > 1
        or old.references.matched != new.references.matched
        or old.share_scored != new.share_scored
    )


def _other_aim(change: Change) -> str:
    if not change.at_other_aim:
        return ""
    return f" (the page of {' and '.join(change.at_other_aim)} has a lower one)"


def _rounded_down(value: float) -> float:
    """To three decimals, which is a tenth of a point."""
    return math.floor(1000 * value + _ROUNDING) / 1000


def _form(measure: str) -> str:
    return ".3f" if measure in (AUC, R_SQUARED) else ".1%"
