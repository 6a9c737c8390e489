"""What an audit that identified nobody can still say: an upper bound, and how to tighten it."""

from leakgauge.audits.judge.verdict import Verdict
from leakgauge.evaluation.conformal import bound_without_leakage, supported_aim
from leakgauge_models.common import Settings

_FACTORS = (2, 3, 4, 6, 10, 20, 50)


class MoreRecords(Settings):
    members: int
    non_members: int
    bound: float  # to expect with them, if there is no leakage


class UpperBound(Settings):
    share: float  # of members that any of the runs identifies: the top of their ranges
    aim: float
    tightened_by: MoreRecords | None


def upper_bound(verdict: Verdict) -> UpperBound:
    """The highest of the runs' bounds, as the page's table of runs has them."""
    share = max(run.evidence.attack.tpr.high or 1.0 for run in verdict.runs)
    own = verdict.widest.evidence.attack
    # A training set seldom grows, so non-members alone are tried first.
    sizes = [(own.members, own.non_members * factor) for factor in _FACTORS[:5]]
    sizes += [(own.members * factor, own.non_members * factor) for factor in _FACTORS]
    for members, others in sizes if share > own.asked and not verdict.is_partial else ():
        bound = bound_without_leakage(members, others, supported_aim(own.asked, others), own.tail)
        if bound <= (own.asked + share) / 2:
            more = {"members": members - own.members, "non_members": others - own.non_members}
            return UpperBound(
                share=share, aim=own.aim, tightened_by=MoreRecords(**more, bound=bound)
            )
    return UpperBound(share=share, aim=own.aim, tightened_by=None)
