"""Changes between audits, as sentences and tables."""

from collections.abc import Iterator, Sequence

from leakgauge.audits.groups import POOLED
from leakgauge.audits.page.numbers import rate
from leakgauge.comparisons.steps import AUC, Change, Step
from leakgauge.evaluation.accuracy import R_SQUARED
from leakgauge.evaluation.intervals import Measured
from leakgauge.reports.tables import ABSENT, Table, with_interval


def group_title(by: str | None, name: str | None) -> str:
    kind = "group" if by == "column" else by
    return f"the pool of small groups by {by}" if name == POOLED else f"{kind} “{name}”"


def title(change: Change) -> str:
    where = f" in {group_title(change.by, change.group)}" * (change.group is not None)
    return f"{change.measure}{where}"


def figure(measure: str, value: float | None) -> str:
    return ABSENT if value is None else format(value, _form(measure))


def amount(measure: str, value: float, sign: str = "") -> str:
    """A difference of two figures."""
    return f"{value:{sign}.3f}" if _form(measure) == ".3f" else f"{100 * value:{sign}.1f} points"


def with_range(measure: str, change: Measured) -> str:
    if change.value is None:
        return ABSENT
    said = amount(measure, change.value, "+")
    if change.low is None or change.high is None:
        return said
    low, high = (amount(measure, end, "+").split()[0] for end in (change.low, change.high))
    return f"{said} ({low} to {high})"


def sentence(change: Change) -> str:
    old, new = (figure(change.measure, each.value) for each in (change.before, change.after))
    name, by = title(change), with_range(change.measure, change.change)
    name = f"{name[0].upper()}{name[1:]}{f' at a {rate(change.aim)} FPR' if change.aim else ''}"
    if change.direction is None:
        return f"{name} went from {old} to {new}. That was not tested: {change.change.reason}."
    if change.direction == "within chance":
        return f"{name} went from {old} to {new}, which is within chance: {by}."
    return f"{name} {change.direction} from {old} to {new}, by more than chance: {by}."


def table(heading: str, caption: str, names: Sequence[str], found: Sequence[Change]) -> Table:
    rows = [
        [
            title(each),
            *(with_interval(_form(each.measure))(side) for side in (each.before, each.after)),
            with_range(each.measure, each.change),
            each.direction or "not tested",
            *([rate(each.aim) if each.aim else ABSENT] if any(c.aim for c in found) else []),
        ]
        for each in found
    ]
    header = ["", *names, "Change", "Verdict", *["At an FPR of"] * any(each.aim for each in found)]
    return Table(heading, caption, header, rows)


def tables(step: Step, suffix: str = "") -> list[Table]:
    names = step.before.name, step.after.name
    leakage = (
        "Each share is at a threshold set against that group's own non-members, by the run that "
        "identified most. Changes have 95% ranges, which allow for the number of them."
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
            f"No {noun} were paired, since there is only a report.json for {' and '.join(bare)}. "
            "With each audit's whole folder, smaller changes can be told from chance."
        )
    if step.has_same_records:
        return f"All {step.paired:,} {noun} are in both audits, and were paired."
    return f"{step.paired:,} {noun} are in both audits, on the same side, and were paired."


def obstacles(step: Step) -> Iterator[str]:
    """Why the lack of a rise would show nothing."""
    old, new = step.before.figures, step.after.figures
    for each in (step.before, step.after):
        if each.figures.leakage_detected is None:
            yield f"{each.name} is inconclusive"
    if new.doubts:
        yield f"the model of {step.after.name} may have been misread"
    if (old.confounded or new.confounded) and not step.has_same_records:
        yield "an audit is confounded, and the two are of different records"
    if (reason := step.leakage[0].change.reason) is not None:
        yield f"the shares identified cannot be compared, as {reason}"
    lacking = {run.name for run in old.runs} - {run.name for run in new.runs}
    is_weaker = (
        (new.references.count or 0) < 0.75 * (old.references.count or 0)
        or old.references.matched > new.references.matched
        or new.share_scored < old.share_scored
        or (step.before.document.get("finding") or {}).get("run") in lacking
    )
    if is_weaker:
        yield f"{step.after.name} is a weaker audit, in its references, methods or budget"
    if new.members < old.members / 2 or new.non_members < old.non_members / 2:
        yield f"{step.after.name} has under half as many members or non-members"
    if old.groups.keys() - new.groups.keys():
        yield f"{step.after.name} lacks the --by of {step.before.name}"


def cautions(step: Step) -> list[str]:
    """How the audits differ, apart from their models."""
    old, new = step.before.figures, step.after.figures
    said = [f"A rise may be hidden: {reason}." for reason in obstacles(step)]
    if old.policy and new.policy and old.policy != new.policy:
        said.append(f"The policy changed too, from “{old.policy}” to “{new.policy}”.")
    if step.unmatched_groups:
        said.append(
            f"Groups with no match in the other audit were not compared: {step.unmatched_groups}."
        )
    runs = [{run.name for run in each.runs} for each in (old, new)]
    if runs[0] != runs[1] or (old.references, old.share_scored) != (
        new.references,
        new.share_scored,
    ):
        said.append(
            "The audits differ in methods, references or budget, which can move the figures."
        )
    if (old.confounded or new.confounded) and step.has_same_records:
        said.append(
            "The files are confounded, so both shares include what their difference reveals."
        )
    return said


def _form(measure: str) -> str:
    return ".3f" if measure in (AUC, R_SQUARED) else ".1%"
