"""All that qualifies a comparison's verdict, each in one short sentence for an officer."""

from collections.abc import Iterator

from leakgauge.comparisons import wording
from leakgauge.comparisons.brief.groups import UNNAMED_GROUP, most_at_risk
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.obstacles import CONFOUNDED, WEAK, obstacles
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit

_NO_PROOF = "Other attacks may find more, so this does not show that the model is private."


def gravest_first(series: AuditSeries) -> list[str]:
    """Lists the caveats. Where no verdict could be given, the first says why."""
    found = [
        *(obstacle.for_officer for obstacle in obstacles(series.last_step)),
        *_of_earlier_steps(series),
        *_of_latest(series.latest),
        *_of_higher_severity(series),
        *_of_mix_up(series.last_step),
        *_of_differences(series.last_step),
        *_of_own_page(series),
        *_of_totals(series.last_step),
    ]
    if not found and series.latest.figures.severity != "high" and not series.rises:
        return [_NO_PROOF]
    return [caveat for caveat in dict.fromkeys(found) if caveat != most_at_risk(series)]


def _of_earlier_steps(series: AuditSeries) -> Iterator[str]:
    if any(any(obstacles(step)) for step in series.comparisons[:-1]):
        yield "A rise may be hidden among the earlier audits, as some are unsound."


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
        yield UNNAMED_GROUP


def _of_higher_severity(series: AuditSeries) -> Iterator[str]:
    """Explains a severity that went up though no figure rose by more than chance."""
    if series.leakage_rose is not False:
        return
    first = series.audits[0]
    if series.last_step.severity_rose:
        yield "The higher severity may be a real rise, which these audits cannot tell from chance."
    elif series.latest.is_graver_than(first):
        yield f"The severity has crept up from “{first.figures.severity}” in the first audit."


def _of_mix_up(step: Comparison) -> Iterator[str]:
    """Looks for signs that the wrong audits were given."""
    if step.is_out_of_order:
        yield "The audit given as the latest is the older one. If so by mistake, a fall is a rise."
    if step.is_of_one_model:
        yield "Both audits are of the very same model."


def _of_differences(step: Comparison) -> Iterator[str]:
    old, new = step.before.figures, step.after.figures
    if old.recipe_audit or new.recipe_audit:
        yield "An audit tested a stand-in for the model, trained the same way."
    if old.policy and new.policy and old.policy != new.policy:
        yield "The limits on the model's answers changed, which can move the figures."
    elif new.policy not in (None, "full scores"):
        yield "The model's answers were limited in the test. With full access, more may leak."
    if old.confounded:
        yield CONFOUNDED
    if wording.differ_in_strength(step):
        yield "The audits used different attacks, which can move the figures."
    if any(audit.detection and audit.detection.knows_part_of_training_set for audit in step.audits):
        yield "An audit assumed an attacker who already knows part of the training data."
    if step.unmatched_groups or step.untested_groups:
        yield "Some groups could not be compared, so a rise in them would be missed."
    if step.before.recitation is None and step.after.recitation is not None:
        yield "Only the latest audit tested whether the model repeats training text."


def _of_own_page(series: AuditSeries) -> Iterator[str]:
    """Repeats the latest audit's gravest caution, unless it is among the others in other words."""
    latest = series.latest
    figures = latest.figures
    if figures.brief is None or not figures.brief.caution or not series.may_quote_latest:
        return
    is_limited = figures.recipe_audit or figures.policy not in (None, "full scores")
    is_unsettled = figures.doubts or figures.leakage_detected is None
    if not (is_limited or is_unsettled or any(_of_latest(latest))):
        yield f"The latest audit says: “{figures.brief.caution}”"


def _of_totals(step: Comparison) -> Iterator[str]:
    """Speaks of an audit that is only its report.json, whose records cannot be paired."""
    if not step.rises and any(audit.outcomes is None for audit in step.audits):
        yield "Only the audits' totals were compared, which makes a small rise harder to see."
