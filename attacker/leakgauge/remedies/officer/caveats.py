"""What qualifies the verdict, whatever kind of model was hardened. Each is one short sentence."""

from collections.abc import Iterator

from leakgauge.comparisons.figure_change import FELL
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.officer import leakage


def grave(result: BeforeAndAfter) -> Iterator[str]:
    """Says why the model that would be used may leak more than the verdict says."""
    latest = result.latest
    if latest.guarantee is not None and latest.guarantee.violated:
        yield "The audit disproved the privacy guarantee that is claimed for the new model."
    if leakage.is_unsure(latest):
        model = leakage.model_of(result, latest).capitalize()
        yield f"{model} may leak far more than this, since its audit {_why_unsure(latest)}."
    if result.comparison is not None and result.comparison.rises:
        yield "By at least one measure, the new model leaks more than the old one."
    if latest.figures.unnamed_group_is_worst and leakage.who(result) != leakage.UNNAMED_GROUP:
        yield leakage.UNNAMED_GROUP


def _why_unsure(audit: StoredAudit) -> str:
    figures = audit.figures
    if figures.doubts:
        return "may have misread it or its data"
    if figures.share_scored < 1:
        return "did not test every record"
    if audit.weaknesses:
        return "was a weak one"
    return "reached no conclusion"


def others(result: BeforeAndAfter) -> Iterator[str]:
    """Says how far the figures can be trusted, with what matters most first."""
    latest = result.latest.figures
    if latest.recipe_audit is not None:
        yield "The figures are those of stand-ins that were trained like the real models."
    if latest.confounded:
        yield "The training and test records differ in kind, which distorts the figures."
    yield from _of_the_change(result)
    if latest.policy not in (None, "full scores"):
        yield "The result holds only while the model's answers are restricted as in this test."
    detections = (audit.detection for audit in result.audits)
    if any(found and found.knows_part_of_training_set for found in detections):
        yield "A figure assumes an attacker who already knows part of the training data."


def _of_the_change(result: BeforeAndAfter) -> Iterator[str]:
    """Says why the new model may be no better than the old one."""
    comparison = result.comparison
    if comparison is None:
        return
    before, after = comparison.audits
    if leakage.is_unsure(before):
        yield f"The old model may leak more than shown, since its audit {_why_unsure(before)}."
    elif before.figures.leakage_detected is False:
        yield "No leak was detected in the old model, so there may have been nothing to mend."
    if before.figures.leakage_detected and not comparison.rises:
        if not result.leakage_fell:
            yield "The difference between the two models may be chance."
        elif before.detection and comparison.share.direction != FELL:
            yield "The change in that share may be chance, but another measure clearly fell."
    # Where an audit is unsure, that has been said, and is the likeliest obstacle.
    are_sure = not any(map(leakage.is_unsure, comparison.audits))
    if are_sure and any(obstacles(comparison)):
        yield "The comparison could have missed a rise in leakage."
    if before.figures.policy != after.figures.policy:
        yield "The two models showed the attacker different detail, so they compare unevenly."
