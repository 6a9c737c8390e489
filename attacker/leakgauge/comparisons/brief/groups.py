"""Who is most at risk from the latest model."""

import re

from leakgauge.audits.judge.groups import POOLED
from leakgauge.common.names import shortened_for_summary
from leakgauge.comparisons.brief import trend
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit

UNNAMED_GROUP = "A group too small to name is far more exposed than these figures show."
# A range of numbers is stored as "2: over 10, up to 20".
_NUMBER_OF_QUARTER = re.compile(r"^\d: (?=over |up to )")


def most_at_risk(series: AuditSeries) -> str:
    """Names the group in which alone leakage rose, or else the latest audit's worst."""
    latest = series.latest
    figures = latest.figures
    own_words = figures.brief.who if figures.brief and series.may_quote_latest else ""
    rise = trend.main_rise(series.last_step)
    if rise is not None and rise.group is not None:
        # Only the audit's own words say by which column it grouped, so they serve where they can.
        if rise == series.last_step.worst_groups[1] and f" {rise.after.value:.1%} " in own_words:
            return own_words
        by = "column" if rise.by == "column" else "class"
        return f"Leakage rose most in {_title(latest, by, rise.group)}."
    if figures.unnamed_group_is_worst:
        return UNNAMED_GROUP
    if own_words:
        return own_words
    if latest.recitation and latest.recitation.detected:
        return "People who wrote the training text, or are described in it."
    worst = figures.worst_group
    if worst is not None and worst.own_threshold is not None:
        title = "a group that the latest audit names"
        if series.may_name(worst.by, worst.name):
            title = _title(latest, worst.by, worst.name)
        return f"In {title}, {worst.own_threshold.tpr.value:.1%} were picked out."
    if figures.leakage_detected is None or figures.doubts or latest.has_attackers_threshold:
        return "The latest audit cannot say. Unusual records are usually the most exposed."
    return "No group stood out. Unusual records are usually the most exposed."


def _title(audit: StoredAudit, by: str, name: str) -> str:
    if name == POOLED:
        return "the group with the less common values"
    if by == "class" and audit.task.scores_classes:
        return f"class “{shortened_for_summary(audit.figures.about.class_name(name))}”"
    value = shortened_for_summary(_NUMBER_OF_QUARTER.sub("", name))
    if by == "class":
        return f"the group whose {audit.task.words.group_noun} is {value}"
    return f"the group “{value}”"
