"""All that qualifies a comparison's verdict, each in one short sentence for an officer."""

from collections.abc import Iterator

from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.obstacles import CONFOUNDED, WEAK, obstacles
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit

_UNNAMED_GROUP = "A group too small to name is far more exposed than these figures show."


def gravest_first(series: AuditSeries) -> list[str]:
    """Lists the caveats. Where no verdict could be given, the first says why."""
    found = [
        *(obstacle.for_officer for obstacle in obstacles(series.last_step)),
        *_of_earlier_steps(series),
        *_of_latest(series.latest),
        *_of_slow_rise(series),
        *_of_differences(series.last_step),
    ]
    return list(dict.fromkeys(found))


def _of_earlier_steps(series: AuditSeries) -> Iterator[str]:
    if any(any(obstacles(step)) for step in series.comparisons[:-1]):
        yield "Some of the earlier audits cannot be compared soundly, so a rise may be hidden."


def _of_latest(audit: StoredAudit) -> Iterator[str]:
    figures = audit.figures
    if audit.breaks_its_guarantee:
        yield "The model's claimed guarantee of differential privacy does not hold."
    if audit.weaknesses:
        yield WEAK
    elif figures.share_scored < 1:
        yield "The latest audit did not test every record, so the model may leak more."
    if figures.confounded:
        yield CONFOUNDED
    if figures.unnamed_group_is_worst:
        yield _UNNAMED_GROUP


def _of_slow_rise(series: AuditSeries) -> Iterator[str]:
    first, latest = series.audits[0], series.latest
    if len(series.audits) > 2 and not series.rises and latest.is_graver_than(first):
        yield f"The severity has crept up from “{first.figures.severity}” in the first audit."


def _of_differences(step: Comparison) -> Iterator[str]:
    old, new = step.before.figures, step.after.figures
    if old.recipe_audit or new.recipe_audit:
        yield "An audit tested a stand-in that was trained the same way, and not the model itself."
    if old.policy and new.policy and old.policy != new.policy:
        yield "The limits on the model's answers changed too, which can move the figures."
    elif new.policy not in (None, "full scores"):
        yield "The model's answers were limited in the test. With full access, more may leak."
    if old.confounded:
        yield CONFOUNDED
    if wording.differ_in_strength(step):
        yield "The two audits used different attacks, which can move the figures."
    if any(audit.detection and audit.detection.knows_part_of_training_set for audit in step.audits):
        yield "An audit assumed an attacker who already knows part of the training data."
    if step.unmatched_groups or step.untested_groups:
        yield "Some groups could not be compared, so a rise in them would be missed."
    if step.before.recitation is None and step.after.recitation is not None:
        yield "Only the latest audit tested whether the model repeats training text."
    if any(audit.outcomes is None for audit in step.audits):
        yield "Only the audits' totals were compared, which makes a small rise harder to see."
