"""A word for how much an audit found, by a fixed rule. None of the words means safe."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leakgauge.audits.result import AuditResult

_HIGH, _MODERATE, _MODERATE_AUC = 0.1, 0.02, 0.6
RULE = (
    "High: overall or in some group, the share identified is 10 points or more above what chance "
    "gives. Moderate: 2 points, or a member is told from a non-member 60% of the time. Low: any "
    "other leakage that was detected."
)


def severity_of(result: "AuditResult") -> str:
    if not result.leaks:
        return "inconclusive" if result.leaks is None else "not detected"
    found = [result.best and result.best.evidence, *(each.best for each in result.leaking_groups)]
    excess = max((each.excess for each in found if each), default=0)
    widest = result.verdict.widest
    auc = 0.5 + (widest.auc_gain.value or 0) if widest.auc_gain else widest.auc.value or 0
    auc = 0 if result.verdict.is_partial else auc
    if excess >= _HIGH:
        return "high"
    return "moderate" if excess >= _MODERATE or auc >= _MODERATE_AUC else "low"
