"""How much each model leaks, and who is still most at risk."""

from collections.abc import Iterator

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.reports.brief import shortened

UNNAMED_GROUP = "A group too small to name is far more exposed than these figures show."


def verdict(result: BeforeAndAfter) -> str:
    old = f"Old model: {_severity(result.before)}."
    if result.after is None:
        return f"No new model was made. {old}"
    return f"New model: {_severity(result.after)}. {old}"


def _severity(audit: StoredAudit) -> str:
    severity = audit.figures.severity
    if severity in (None, "inconclusive"):
        return "severity unknown"
    if severity == "not detected":
        return "severity unknown" if is_unsure(audit) else "no leak detected"
    if severity != "high" and is_unsure(audit):
        return f"severity {severity} or worse"
    return f"severity {severity}"


def is_unsure(audit: StoredAudit) -> bool:
    """Whether the model may leak far more than this audit shows."""
    figures = audit.figures
    is_inconclusive = figures.leakage_detected is None or figures.severity == "inconclusive"
    return is_inconclusive or bool(figures.doubts or audit.weaknesses) or figures.share_scored < 1


def findings(result: BeforeAndAfter) -> list[str]:
    """Gives a paragraph for each kind of leak that was tested, with the gravest first."""
    identified = _identified(result)
    if result.latest.recitation is None:
        return [identified]
    if result.latest.recitation.detected:
        return [_recited(result), identified]
    return [identified, _recited(result)]


def _identified(result: BeforeAndAfter) -> str:
    latest = result.latest
    model = model_of(result, latest)
    if latest.detection is None:
        old = f" {_of_old_model(result.before)}" if result.after else ""
        return _nobody_identified(latest, model) + old
    found = (
        f"By querying {model}, an attacker could tell that {_share(latest)} of its training "
        "records were used."
    )
    if latest.figures.unit != "records":
        found = (
            f"By querying {model}, an attacker could pick out {_share(latest)} of the people in "
            "its training data."
        )
    old = f" {_of_old_model(result.before)}" if result.after else ""
    return f"{found} Guessing gives {rate(latest.detection.aim or 0)}.{old}"


def _nobody_identified(audit: StoredAudit, model: str) -> str:
    figures = audit.figures
    if figures.leakage_detected is None:
        return f"The audit could not establish how much {model} reveals about its training data."
    if figures.worst_group is not None or figures.unnamed_group_is_worst:
        return f"In part of the data, an attacker could still tell who {model} was trained on."
    recites = audit.recitation is not None and audit.recitation.detected
    if figures.leakage_detected and not recites:
        return (
            f"The answers of {model} hint at who was in its training data, but no attack picked "
            "out individuals."
        )
    return (
        f"No attack could tell who was in the training data of {model}. That is no proof of "
        "privacy."
    )


def _of_old_model(audit: StoredAudit) -> str:
    if audit.detection is not None:
        return f"With the old model, {_share(audit)} were picked out."
    if audit.figures.leakage_detected is None:
        return "The old model's leak is not known."
    if audit.figures.leakage_detected:
        return "The old model leaks, but less plainly."
    return "No leak was seen in the old model."


def _share(audit: StoredAudit) -> str:
    assert audit.detection is not None
    return f"{audit.detection.tpr.value or 0:.1%}"


def _recited(result: BeforeAndAfter) -> str:
    """Says what a language model writes out of its training data."""
    latest = result.latest.recitation
    assert latest is not None
    old = result.before.recitation if result.after else None
    text = (
        f"When prompted, {model_of(result, result.latest)} repeated {latest.members or 0:,} of "
        f"{latest.members_tested:,} training texts"
    )
    if old is not None:
        text += f" (old model: {old.members or 0:,})"
    if latest.items and latest.items.of_members:
        text += f" and gave out {latest.unexplained_items:,} personal details"
        if old is not None:
            text += f" (old: {old.unexplained_items:,})"
    return f"{text}."


def model_of(result: BeforeAndAfter, audit: StoredAudit) -> str:
    return "the new model" if audit is result.after else "the old model"


def who(result: BeforeAndAfter) -> str:
    """Says who is most at risk under the new model, or under the old one if none was made."""
    latest = result.latest
    figures = latest.figures
    if latest.recitation is not None and latest.recitation.unexplained_items:
        return "They are the people whose e-mail addresses or numbers the model gives out."
    if figures.unnamed_group_is_worst:
        return UNNAMED_GROUP
    if (in_group := _worst_group(result)) is not None:
        return in_group
    if result.canaries_stay_exposed:
        return "No group stands out, but people with unusual or repeated records stay exposed."
    if figures.leakage_detected is None or latest.bound_in_a_group is None:
        return "The audit cannot say. As a rule, people with unusual records are most exposed."
    return "No group stands out. As a rule, people with unusual records are most exposed."


def _worst_group(result: BeforeAndAfter) -> str | None:
    """Gives the worst group's figure, unless no more of it was identified than of everyone."""
    latest = result.latest
    worst = latest.figures.worst_group
    if worst is None or worst.own_threshold is None:
        return None
    share = worst.own_threshold.tpr.value or 0
    if latest.detection is not None and share <= (latest.detection.tpr.value or 0):
        return None
    return f"In {group_name(result, worst.by, worst.name)}, {share:.1%} were picked out."


def group_name(result: BeforeAndAfter, by: str, name: str) -> str:
    if name == POOLED:
        return "the small groups taken together"
    if by == "class":
        return f"the class “{shortened(result.about.class_name(name))}”"
    return f"the group “{shortened(name)}”"


def not_ruled_out(result: BeforeAndAfter) -> Iterator[str]:
    """Says how much larger the leak may be than was measured, by the luck of the sample."""
    latest = result.latest
    share = latest.share
    if share is None or share.tpr.high is None or latest.figures.doubts:
        return
    in_group = ""
    if (latest.bound_in_a_group or 0) > share.tpr.high:
        in_group = f", or {up(latest.bound_in_a_group)} in one group"
    yield (
        "The severity rests on what was measured. The records are too few to rule out that up to "
        f"{up(share.tpr.high)} can be picked out{in_group}."
    )
