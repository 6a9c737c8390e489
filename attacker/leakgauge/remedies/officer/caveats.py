"""What qualifies the verdict, whatever kind of model was hardened. Each is one short sentence."""

from collections.abc import Iterator

from leakgauge.audits.write.page.numbers import up
from leakgauge.comparisons.brief.groups import UNNAMED_GROUP
from leakgauge.comparisons.figure_change import FELL
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.comparisons.wording import differ_in_strength
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.officer import leakage
from leakgauge.remedies.officer.account import Account
from leakgauge.remedies.officer.leakage import may_understate


def gravest_first(result: BeforeAndAfter, account: Account) -> list[str]:
    return [
        *_of_hidden_leaks(result, account),
        *account.caveats,
        *_of_scope(result),
        *_of_the_change(result),
        *_of_chance(result),
        *_lesser(result),
    ]


def _of_hidden_leaks(result: BeforeAndAfter, account: Account) -> Iterator[str]:
    """Says why the model that would be used may leak more than the verdict says."""
    latest = result.latest
    if latest.breaks_its_guarantee:
        yield "The new model's mathematical guarantee of privacy does not hold."
    if may_understate(latest):
        model = leakage.model_of(result, latest).capitalize()
        yield f"{model} may leak far more, since its audit {_weakness(latest)}."
    if account.file_lists_values:
        yield "Anyone with the new model's file can read values that only one or two people have."
    if result.comparison is not None and result.comparison.rises:
        yield "By at least one measure, the new model leaks more than the old one."
    is_said_already = "too small to name" in leakage.who(result)
    if latest.figures.unnamed_group_is_worst and not is_said_already:
        yield UNNAMED_GROUP


def _weakness(audit: StoredAudit) -> str:
    figures = audit.figures
    if figures.doubts:
        return "may have misread it or its data"
    if figures.share_scored < 1:
        return "did not test every record"
    if audit.weaknesses:
        return "used weak attacks"
    return "could not be completed" if figures.leakage_detected else "reached no conclusion"


def _of_scope(result: BeforeAndAfter) -> Iterator[str]:
    """Says what the figures are true of, where that is not simply the model."""
    latest = result.latest.figures
    if any(audit.figures.confounded for audit in result.audits):
        yield "The training data is unlike the data compared with it, which blurs the result."
    if latest.recipe_audit is not None:
        yield "No real model was attacked. The figures are those of stand-ins, trained alike."
    if latest.policy not in (None, "full scores"):
        yield "The result holds only behind the tested limits on access."


def _of_the_change(result: BeforeAndAfter) -> Iterator[str]:
    """Says why the new model may be no better than the old one."""
    comparison = result.comparison
    if comparison is None:
        return
    before, after = comparison.audits
    if may_understate(before):
        yield f"The old model may leak more, since its audit {_weakness(before)}."
    elif before.figures.leakage_detected is False:
        yield "No leak was detected in the old model, so there may have been nothing to mend."
    if before.figures.leakage_detected and not comparison.rises:
        if not result.leakage_fell:
            yield "The difference between the two models may be chance."
        elif before.detection and comparison.share.direction != FELL:
            yield "The change in the share picked out may be chance, but another measure fell."
    if before.figures.policy != after.figures.policy or differ_in_strength(comparison):
        yield "The two models were not tested alike, which can move the figures."
    # An audit that may understate is an obstacle too, and that has been said.
    is_said = comparison.rises or any(map(may_understate, comparison.audits))
    if not is_said and any(obstacles(comparison)):
        yield "The comparison could have missed a rise in leakage."


def _of_chance(result: BeforeAndAfter) -> Iterator[str]:
    """Says how much more could be picked out than was measured, where that would be graver."""
    latest = result.latest
    share = latest.share
    if latest.figures.severity == "high" or may_understate(latest):
        return
    if share is not None and share.tpr.high is not None:
        in_group = latest.bound_in_a_group or 0
        possible = f"up to {up(share.tpr.high)} might be picked out"
        if in_group > share.tpr.high and f"up to {up(in_group)}" not in leakage.who(result):
            possible += f", or {up(in_group)} of a group"
        yield f"Severity goes by what was seen, but {possible}."


def _lesser(result: BeforeAndAfter) -> Iterator[str]:
    detections = (audit.detection for audit in result.audits)
    if any(found and found.knows_part_of_training_set for found in detections):
        yield "The best attacker already knew part of the training data."
    latest = result.latest
    has_notes = any(audit.document["checks"].get("warnings") for audit in result.audits)
    if has_notes and latest.figures.severity != "high" and not may_understate(latest):
        yield "The audits have lesser notes on the model and the data, for the engineer."
