"""Why the lack of a rise from one audit to the next would show nothing, and what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

from leakgauge.comparisons.steps import TOO_FEW, Change, Step
from leakgauge.comparisons.stored import StoredAudit

_SAME_FLAGS = "Make both audits with the same flags."
_SEVERITIES = ("not detected", "low", "moderate", "high")
# A rise that could not be told from chance still stops a pass if it seems this large.
_LARGE_RISE, _LARGE_RISE_TO_HIGH = 0.2, 0.1


class Obstacle(NamedTuple):
    reason: str  # a clause
    remedy: str  # one or more sentences


def obstacles(step: Step) -> Iterator[Obstacle]:
    yield from _of_soundness(step)
    if (reason := step.leakage[0].change.reason) is not None:
        yield Obstacle(f"the shares identified cannot be compared, as {reason}", _to_compare(step))
    yield from _of_strength(step)
    if _has_new_unnamed_group(step):
        yield Obstacle(
            f"the severity is higher in {step.after.name}, for a group too small to compare",
            "Judge that group with `leakgauge audit --fail-above-group`.",
        )
    if (rise := _large_untested_rise(step)) is not None:
        yield Obstacle(
            f"a figure of leakage went from {rise.before.value:.1%} to {rise.after.value:.1%}, "
            f"with {TOO_FEW} that from chance",
            "Audit both models with more non-members, or set a limit with `leakgauge audit "
            "--fail-above-group`.",
        )


def _large_untested_rise(step: Step) -> Change | None:
    old, new = step.before.figures, step.after.figures
    became_high = new.severity == "high" and old.severity != "high"
    least = _LARGE_RISE_TO_HIGH if became_high else _LARGE_RISE
    untested = (each for each in step.leakage if each.direction == TOO_FEW)
    largest = max(untested, key=lambda each: each.change.value or 0, default=None)
    return largest if largest and (largest.change.value or 0) >= least else None


def _of_soundness(step: Step) -> Iterator[Obstacle]:
    old, new = step.before.figures, step.after.figures
    for each in (step.before, step.after):
        if each is step.after and new.doubts:
            yield Obstacle(f"the model of {each.name} may have been misread", _to_mend(each))
        elif each.figures.leakage_detected is None:
            yield Obstacle(f"{each.name} is inconclusive", _to_mend(each))
    if (old.confounded or new.confounded) and not step.has_same_records:
        yield Obstacle(
            "an audit is confounded, and the two are of different records",
            "Audit both models with non-members drawn at random from the same pool as the members.",
        )


def _of_strength(step: Step) -> Iterator[Obstacle]:
    before, after = step.before, step.after
    old, new = before.figures, after.figures
    if after.weaknesses and not new.weakness_accepted:
        yield Obstacle(
            f"{after.name} is a weak audit",
            f"{' '.join(after.weaknesses)} To accept it as it is, audit again with --accept-weak.",
        )
    if _is_weaker(before, after):
        reason = f"{after.name} is a weaker audit, in its references, methods or budget"
        yield Obstacle(reason, _SAME_FLAGS)
    if new.members < old.members / 2 or new.non_members < old.non_members / 2:
        reason = f"{after.name} has under half as many members or non-members"
        yield Obstacle(reason, "Make it again with more records.")
    if old.groups.keys() - new.groups.keys():
        yield Obstacle(f"{after.name} lacks the --by of {before.name}", _SAME_FLAGS)


def _is_weaker(before: StoredAudit, after: StoredAudit) -> bool:
    old, new = before.figures, after.figures
    counts = old.references.count, new.references.count
    if counts[0] is not None and counts[1] is not None and counts[1] < 0.75 * counts[0]:
        return True
    lacking = {run.name for run in old.runs} - {run.name for run in new.runs}
    if before.detection and before.detection.run in lacking:
        return True
    return old.references.matched > new.references.matched or new.share_scored < old.share_scored


def _has_new_unnamed_group(step: Step) -> bool:
    old, new = step.before.figures, step.after.figures
    if not new.unnamed_group_is_worst or not {old.severity, new.severity} <= {*_SEVERITIES}:
        return False
    return _SEVERITIES.index(new.severity) > _SEVERITIES.index(old.severity)


def _to_mend(audit: StoredAudit) -> str:
    return f"Mend what the top of the page of {audit.name} names, and audit again."


def _to_compare(step: Step) -> str:
    both = step.before, step.after
    if early := [each.name for each in both if each.has_attackers_threshold]:
        return (
            f"Audit the model of {' and of '.join(early)} again with this release. With the same "
            "--out, its references are reused."
        )
    return (
        "Give each audit's whole folder, so that both shares can be taken at one rate, or make "
        "both audits with the same --fpr."
    )
