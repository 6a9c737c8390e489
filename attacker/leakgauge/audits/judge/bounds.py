"""What an audit that identified nobody can still say: an upper bound, and how to tighten it."""

from leakgauge.audits.judge.verdict import Verdict
from leakgauge.evaluation.conformal import Identified, bound_without_leakage, supported_aim
from leakgauge_models.common import Settings

_NON_MEMBER_FACTORS = (2, 3, 4, 6, 10)
_FACTORS = (*_NON_MEMBER_FACTORS, 20, 50)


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
    attack = verdict.widest.evidence.attack
    can_tighten = share > attack.asked and not verdict.is_partial
    more = _records_to_tighten(share, attack) if can_tighten else None
    return UpperBound(share=share, aim=attack.aim, tightened_by=more)


def _records_to_tighten(share: float, attack: Identified) -> MoreRecords | None:
    """Finds how many more records would bring the bound halfway down to what guessing gives."""
    goal = (attack.asked + share) / 2
    # A training set seldom grows, so non-members alone are tried first.
    sizes = [(attack.members, attack.non_members * factor) for factor in _NON_MEMBER_FACTORS]
    sizes += [(attack.members * factor, attack.non_members * factor) for factor in _FACTORS]
    for members, non_members in sizes:
        aim = supported_aim(attack.asked, non_members)
        bound = bound_without_leakage(members, non_members, aim, attack.tail)
        if bound <= goal:
            return MoreRecords(
                members=members - attack.members,
                non_members=non_members - attack.non_members,
                bound=bound,
            )
    return None
