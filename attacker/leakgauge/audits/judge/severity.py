"""A word for how much an audit found, by a fixed rule. None of the words means safe."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leakgauge.audits.judge.result import AuditResult

HIGH_EXCESS, _MODERATE_EXCESS, _MODERATE_AUC = 0.1, 0.02, 0.6
RULE = (
    "High: overall or in some group, the share identified is 10 points or more above what chance "
    "gives. Moderate: 2 points, or a member is told from a non-member 60% of the time. Low: any "
    "other leakage that was detected. Inconclusive: something may have hidden how much there is."
)


def severity_of(result: "AuditResult") -> str:
    if not result.leaks:
        return "inconclusive" if result.leaks is None else "not detected"
    excess = max([named_excess(result), *(each.excess for each in result.unnamed_groups)])
    by_share = severity_by_share(excess)
    # A doubt can only have hidden leakage, so it leaves the highest severity standing.
    if result.doubts and by_share != "high":
        return "inconclusive"
    if by_share == "low" and _auc(result) >= _MODERATE_AUC:
        return "moderate"
    return by_share


def severity_by_share(excess: float) -> str:
    """The severity of leakage in which the share identified is this far above chance."""
    if excess >= HIGH_EXCESS:
        return "high"
    return "moderate" if excess >= _MODERATE_EXCESS else "low"


def named_excess(result: "AuditResult") -> float:
    """How far the share identified is above chance, overall or in any group that the page names."""
    found = [result.best and result.best.evidence, *(each.best for each in result.leaking_groups)]
    return max((each.excess for each in found if each), default=0)


def _auc(result: "AuditResult") -> float:
    widest = result.verdict.widest
    if result.verdict.is_partial:
        return 0  # that of top-ranked records is too high
    if widest.auc_gain:
        return 0.5 + (widest.auc_gain.value or 0)
    return widest.auc.value or 0
