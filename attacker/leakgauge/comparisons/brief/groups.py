"""Who is most at risk from the latest model."""

from leakgauge.audits.judge.groups import POOLED
from leakgauge.comparisons.brief import trend
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.reports.brief import shortened

UNNAMED_GROUP = "A group too small to name is far more exposed than these figures show."


def most_at_risk(series: AuditSeries) -> str:
    """Names the group in which alone leakage rose, or else the latest audit's worst."""
    latest = series.latest
    figures = latest.figures
    rise = trend.main_rise(series.last_step)
    if rise is not None and rise.group is not None:
        by = "column" if rise.by == "column" else "class"
        return f"Those in {_title(latest, by, rise.group)}, where leakage rose most."
    if figures.unnamed_group_is_worst:
        return UNNAMED_GROUP
    if latest.recitation and latest.recitation.detected:
        return "The people whose text or personal details the model repeats."
    worst = figures.worst_group
    if worst is not None and worst.own_threshold is not None:
        title = "a group that the latest audit names"
        if not any(audit.pools(worst.by, worst.name) for audit in series.audits):
            title = _title(latest, worst.by, worst.name)
        return f"Those in {title}, of whom {worst.own_threshold.tpr.value:.1%} can be picked out."
    if figures.leakage_detected is None or figures.doubts or latest.has_attackers_threshold:
        return "The latest audit cannot say. Unusual records are usually the most exposed."
    return "No group stood out. Unusual records are usually the most exposed."


def _title(audit: StoredAudit, by: str, name: str) -> str:
    if name == POOLED:
        return "the small groups, taken together"
    if by == "column":
        return f"the group “{shortened(name)}”"
    if audit.task.scores_classes:
        return f"the class “{shortened(audit.figures.about.class_name(name))}”"
    return f"{audit.task.words.group_noun} “{shortened(name)}”"
