"""How much each model leaks, and who is still most at risk."""

from leakgauge.audits.judge.groups import POOLED
from leakgauge.common.names import shortened_for_summary
from leakgauge.comparisons.brief.groups import UNNAMED_GROUP
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.before_and_after import BeforeAndAfter


def verdict(result: BeforeAndAfter) -> str:
    old = _severity(result.before)
    if result.after is None:
        return f"No new model was made. Severity: {old}"
    return f"Severity: {_severity(result.after)} for the new model, {old} for the old"


def _severity(audit: StoredAudit) -> str:
    """Gives the audit's own word, unless that would reassure where the audit cannot."""
    severity = audit.figures.severity or "inconclusive"
    if severity in ("high", "inconclusive") or not may_understate(audit):
        return severity
    return "unknown" if severity == "not detected" else f"{severity} or worse"


def may_understate(audit: StoredAudit) -> bool:
    """Whether the model may leak far more than this audit shows."""
    figures = audit.figures
    is_inconclusive = figures.leakage_detected is None or figures.severity == "inconclusive"
    return is_inconclusive or bool(figures.doubts or audit.weaknesses) or figures.share_scored < 1


def is_unsettled(audit: StoredAudit) -> bool:
    """Whether a mild result of this audit must not be relied on."""
    return may_understate(audit) or audit.figures.confounded


def model_of(result: BeforeAndAfter, audit: StoredAudit) -> str:
    return "the new model" if audit is result.after else "the old model"


def units(audit: StoredAudit) -> str:
    """What the audit counts."""
    return "records" if audit.figures.unit == "records" else "people"


def findings(result: BeforeAndAfter) -> list[str]:
    """Says what each kind of test found, with the gravest first."""
    if _recites(result.latest):
        return [*_recited(result), *_picked_out(result)]
    if result.latest.recitation is not None:
        return [*_picked_out(result), *_recited(result)]
    return _picked_out(result)


def _recites(audit: StoredAudit) -> bool:
    """A personal item can come out even where too few replies were read to test the answers."""
    recitation = audit.figures.recitation
    return recitation is not None and bool(recitation.detected)


def _picked_out(result: BeforeAndAfter) -> list[str]:
    latest = result.latest
    found = _of_membership(latest, model_of(result, latest))
    if result.after is None:
        return [found]
    return [found, _of_old_model(result.before)]


def _of_membership(audit: StoredAudit, model: str) -> str:
    figures = audit.figures
    trained_on = f"{units(audit)} {model} was trained on"
    if audit.detection is not None:
        return (
            f"A simulated attack picked out {_share(audit)} of the {units(audit)} that {model} "
            "was trained on."
        )
    if figures.worst_group is not None or figures.unnamed_group_is_worst:
        return f"In one group, an attacker can tell which {trained_on}."
    if figures.leakage_detected is None:
        return f"The audit could not settle what {model} gives away. It may be a lot."
    if _recites(audit):
        return f"No attack clearly picked out which {trained_on}."
    if figures.leakage_detected:
        return f"Simulated attacks found hints of which {trained_on}, but singled none out."
    return f"No simulated attack could tell which {trained_on}. That is no proof of privacy."


def _of_old_model(audit: StoredAudit) -> str:
    """Gives its most exposed group too, which may be what its severity goes by."""
    worst = audit.figures.worst_group
    in_group = (worst.own_threshold.tpr.value or 0) if worst and worst.own_threshold else 0
    if audit.detection is not None:
        also = ""
        if audit.figures.unnamed_group_is_worst:
            also = " (more in one group)"
        elif in_group > (audit.detection.tpr.value or 0):
            also = f" ({in_group:.1%} in one group)"
        return f"With the old model, {_share(audit)} were picked out{also}."
    if in_group:
        return f"With the old model, {in_group:.1%} of one group were picked out."
    if audit.figures.leakage_detected is None:
        return "The old model's leak is not known."
    if audit.figures.leakage_detected:
        return "A leak was seen in the old model."
    return "No leak was seen in the old model."


def _share(audit: StoredAudit) -> str:
    assert audit.detection is not None
    return f"{audit.detection.tpr.value or 0:.1%}"


def _recited(result: BeforeAndAfter) -> list[str]:
    """Says what a language model writes out of its training data."""
    latest = result.latest
    found = f"{model_of(result, latest).capitalize()} {_written_out(latest)}."
    if result.after is None or result.before.recitation is None:
        return [found]
    return [found, f"The old model {_written_out(result.before)}."]


def _written_out(audit: StoredAudit) -> str:
    figures = audit.figures.recitation
    assert figures is not None
    parts = []
    if figures.tested:
        parts.append(f"repeated {figures.members:,} of {figures.members_tested:,} training texts")
    if figures.items and figures.items.of_members:
        count = figures.unexplained_items
        parts.append(f"gave out {count:,} personal {'detail' if count == 1 else 'details'}")
    return " and ".join(parts)


def who(result: BeforeAndAfter) -> str:
    """Says who is most at risk under the new model, or under the old one if none was made."""
    figures = result.latest.figures
    worst = figures.worst_group
    names_nobody = worst is None and not figures.unnamed_group_is_worst
    if names_nobody and result.canaries_stay_exposed:
        return "People whose records are unusual or repeated. No larger group stood out."
    if figures.brief is not None:
        return figures.brief.who

    # An audit by an earlier release has no words of its own for this.
    if figures.unnamed_group_is_worst:
        return UNNAMED_GROUP
    if worst is None or worst.own_threshold is None:
        return "Anyone in the training data. No group clearly stood out."
    title = group_title(result, worst.by, worst.name)
    return f"In {title}, {worst.own_threshold.tpr.value:.1%} were picked out."


def group_title(result: BeforeAndAfter, by: str, name: str) -> str:
    if name == POOLED:
        return "the group with the less common values"
    if by == "class" and result.before.task.scores_classes:
        return f"class “{shortened_for_summary(result.about.class_name(name))}”"
    return f"the group “{shortened_for_summary(name)}”"
