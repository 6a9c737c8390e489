"""Why the lack of a rise from one audit to the next would show nothing, and what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

from leakgauge.audits.judge.verdict import CALIBRATED
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FELL, TOO_FEW, FigureChange
from leakgauge.comparisons.stored import StoredAudit

WEAK = "The latest audit was a weak one, so the model may leak far more."
CONFOUNDED = "The training data differs in kind from the test data, which blurs the result."
_SAME_FLAGS = "Make both audits with the same flags."
_TESTED_LESS = "The latest audit tested less than the one before, so it may miss leakage."
# A rise that could not be told from chance still stops a pass if it seems this large.
_LARGE_RISE = 0.2
_LARGE_RISE_TO_HIGH = 0.1  # where the severity became high


class Obstacle(NamedTuple):
    reason: str  # a clause
    remedy: str  # one or more sentences
    for_officer: str = ""  # the reason as one short sentence, with no name and no jargon


def obstacles(comparison: Comparison) -> Iterator[Obstacle]:
    """Gives each reason why a gate on rises cannot pass, though no rise was found."""
    yield from _of_soundness(comparison)
    if (reason := comparison.share.change.reason) is not None:
        yield Obstacle(
            f"the shares identified cannot be compared, as {reason}",
            _to_compare(comparison),
            "The audits did not measure leakage alike, so they cannot be compared.",
        )
    yield from _of_strength(comparison)
    yield from _of_recitation(comparison)
    if comparison.after.figures.unnamed_group_is_worst and comparison.severity_rose:
        yield Obstacle(
            f"the severity is higher in {comparison.after.name}, for a group too small to compare",
            "Judge that group with `leakgauge audit --fail-above-group`.",
            "The severity is higher because of a group that is too small to compare.",
        )
    if (rise := _large_untested_rise(comparison)) is not None:
        went = f"went from {rise.before.value:.1%} to {rise.after.value:.1%}"
        why = f"with {TOO_FEW} that from chance"
        if rise.direction is None:
            why = f"which was not tested, as {rise.change.reason}"
        for_officer = f"One measure of leakage {went}, on too few records to be sure of it."
        if comparison.rises:  # or it would read as a doubt about the rise that was found
            for_officer = f"The rise may be wider: another measure {went}, on few records."
        yield Obstacle(
            f"a figure of leakage {went}, {why}",
            "Audit both models with more non-members, or set a limit with `leakgauge audit "
            "--fail-above-group`.",
            for_officer,
        )


def _large_untested_rise(comparison: Comparison) -> FigureChange | None:
    old, new = comparison.before.figures, comparison.after.figures
    became_high = new.severity == "high" and old.severity != "high"
    least = _LARGE_RISE_TO_HIGH if became_high else _LARGE_RISE
    untested = [change for change in comparison.leakage if change.direction == TOO_FEW]
    untested += comparison.untested_groups
    largest = max(untested, key=lambda change: change.size, default=None)
    return largest if largest and largest.size >= least else None


def _of_soundness(comparison: Comparison) -> Iterator[Obstacle]:
    old, new = comparison.before.figures, comparison.after.figures
    for audit in comparison.audits:
        if audit is comparison.after and new.doubts:
            yield Obstacle(
                f"the model of {audit.name} may have been misread",
                _to_mend(audit),
                "The latest audit may have misread the model or its data, which hides leakage.",
            )
        elif audit.figures.leakage_detected is None:
            which = "latest audit" if audit is comparison.after else "audit before the latest"
            yield Obstacle(
                f"{audit.name} is inconclusive",
                _to_mend(audit),
                f"The {which} reached no conclusion.",
            )
    if _lost_sight_of_a_leak(comparison):
        yield Obstacle(
            f"both audits are of one model, and {comparison.after.name} missed the leak that "
            f"{comparison.before.name} found",
            "Check that it was given the model's true members and non-members, and audit again.",
            "The model has not changed, so the latest audit may have missed the earlier leak.",
        )
    if (old.confounded or new.confounded) and not comparison.has_same_records:
        yield Obstacle(
            "an audit is confounded, and the two are of different records",
            "Audit both models with non-members drawn at random from the same pool as the members.",
            CONFOUNDED,
        )


def _lost_sight_of_a_leak(comparison: Comparison) -> bool:
    """Whether a model seems to leak clearly less, though neither it nor its defences changed."""
    before, after = comparison.before, comparison.after
    if not comparison.is_of_one_model or before.figures.policy != after.figures.policy:
        return False
    if any(change.direction == FELL for change in comparison.leakage):
        return True
    return before.figures.severity == "high" and after.figures.leakage_detected is False


def _of_strength(comparison: Comparison) -> Iterator[Obstacle]:
    before, after = comparison.before, comparison.after
    old, new = before.figures, after.figures
    if after.weaknesses and not new.weakness_accepted:
        yield Obstacle(
            f"{after.name} is a weak audit",
            f"{' '.join(after.weaknesses)} To accept it as it is, audit again with --accept-weak.",
            WEAK,
        )
    if _is_weaker(before, after):
        reason = f"{after.name} is a weaker audit, in its references, methods or budget"
        yield Obstacle(reason, _SAME_FLAGS, _TESTED_LESS)
    if new.members < old.members / 2 or new.non_members < old.non_members / 2:
        reason = f"{after.name} has under half as many members or non-members"
        yield Obstacle(reason, "Make it again with more records.", _TESTED_LESS)
    if old.groups.keys() - new.groups.keys():
        yield Obstacle(f"{after.name} lacks the --by of {before.name}", _SAME_FLAGS, _TESTED_LESS)


def _of_recitation(comparison: Comparison) -> Iterator[Obstacle]:
    before, after = comparison.before, comparison.after
    old, new = before.recitation, after.recitation
    if old is None:
        if new is not None and new.detected:
            yield Obstacle(
                f"the model of {after.name} recites, and {before.name} did not test that",
                f"Audit the model of {before.name} again.",
                "The latest model repeats training text, which the audit before did not test.",
            )
    elif new is None:
        yield Obstacle(f"{after.name} did not test recitation", _SAME_FLAGS, _TESTED_LESS)
    elif old.items and new.items and new.items.patterns < old.items.patterns:
        yield Obstacle(
            f"{after.name} lacks a --pattern of {before.name}", _SAME_FLAGS, _TESTED_LESS
        )
    elif 0 < old.unexplained_items < new.unexplained_items:  # a first item is a rise already
        yield Obstacle(
            f"more of the members' personal items come out in {after.name}",
            "Mask them in the training data, and retrain.",
            "More personal details come out than before, though chance could explain that.",
        )


def _is_weaker(before: StoredAudit, after: StoredAudit) -> bool:
    old, new = before.figures, after.figures
    old_count, new_count = old.references.count, new.references.count
    if old_count is not None and new_count is not None and new_count < 0.75 * old_count:
        return True
    lacking = {run.name for run in old.runs} - {run.name for run in new.runs}
    if new.references.matched and CALIBRATED not in after.document.get("not_run", ()):
        lacking.discard(CALIBRATED)  # references of the model's own recipe need no such help
    if before.detection and before.detection.run in lacking:
        return True
    lost_its_match = old.references.matched and not new.references.matched
    return lost_its_match or new.share_scored < old.share_scored


def _to_mend(audit: StoredAudit) -> str:
    return f"The top of the page of {audit.name} says what is wrong. Mend that, and audit again."


def _to_compare(comparison: Comparison) -> str:
    if early := [audit.name for audit in comparison.audits if audit.has_attackers_threshold]:
        return (
            f"Audit the model of {' and of '.join(early)} again with this release. With the same "
            "--out, its references are reused."
        )
    return (
        "Give each audit's whole folder, so that both shares can be taken at one rate, or make "
        "both audits with the same --fpr."
    )
