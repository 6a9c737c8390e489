"""The release gate: limits on leakage, which an audit passes, fails or cannot judge."""

from collections.abc import Iterator
from typing import NamedTuple

from leakgauge.audits.judge.measurements import Measurements
from leakgauge.audits.judge.verdict import Evidence
from leakgauge.audits.judge.weaknesses import weaknesses_of
from leakgauge.audits.options import GateLimits
from leakgauge.common.quantities import percent
from leakgauge.reports.report import NOT_JUDGED

_FAILED_BY_REFERENCES = (
    "Most of its references, which were trained like the model, would fail this gate. The model "
    "may seem better because it has seen some of the non-members, because it is slightly misread, "
    "or by luck. Check the files, and audit again with more non-members."
)
_FOUND_WITHOUT_RECIPE = 0.7
_NEAR_WITHOUT_RECIPE = (
    "References that are made without the model's recipe find less than those that have it, and "
    "with it the model might exceed the limit. Give --like or --trainer."
)
_TO_ACCEPT = "To let such an audit pass, give --accept-weak."


class Decision(NamedTuple):
    """A gate fails if a limit is `exceeded`, and passes if it is not `undecided` either."""

    exceeded: list[str]  # a clause for each limit
    undecided: str | None = None  # why the gate can be neither passed nor failed
    details: str = ""  # whole sentences on that reason, with the remedy
    accepted: tuple[str, ...] = ()  # the weaknesses that it passed in spite of

    @property
    def explanation(self) -> str:
        """Why the gate is undecided, with the details."""
        return f"{self.undecided}. {self.details}".strip()

    @property
    def failures(self) -> list[str]:
        """The reasons why the gate is not passed. Empty only for a pass."""
        if self.undecided:
            return [NOT_JUDGED + self.explanation.removesuffix(".")]
        return self.exceeded


def decide(limits: GateLimits, result: Measurements) -> Decision | None:
    """Judges the limits, or gives None if none was set. Chance leakage fails nothing."""
    if not limits.are_set:
        return None
    if result.is_swapped:
        return Decision([], "the members and the non-members may be swapped")
    # A doubt or a drift can only have hidden leakage, so it stops a pass and not a failure.
    if exceeded := list(_exceeded(limits, result)):
        return Decision(exceeded)
    if result.doubts:
        reason = "the model may have been misread, which would hide leakage"
        if result.is_at_odds_with_references:
            reason = "the model disagrees with its references, so leakage may be hidden"
        return Decision([], reason, " ".join(result.doubts))
    if obstacle := _obstacle(limits, result):
        return Decision([], obstacle)
    if weaknesses := [weakness.text for weakness in weaknesses_of(result)]:
        return _unless_accepted(result, "the audit is too weak", weaknesses)
    if _is_failed_by_references(limits, result):
        reason = "models like this one exceed the limit"
        return _unless_accepted(result, reason, [_FAILED_BY_REFERENCES])
    if result.setup.references.is_guessed and any(_exceeded(_with_margin(limits), result)):
        reason = "the model is near the limit, and its recipe is not known"
        return _unless_accepted(result, reason, [_NEAR_WITHOUT_RECIPE])
    return Decision([])


class OpenLimit(NamedTuple):
    """A limit that the true share could be above, though the measured one is not."""

    limit: float
    share: float  # the upper bound
    where: str  # "" or " in a group"


def limits_not_ruled_out(result: Measurements) -> list[OpenLimit]:
    """Lists such limits, for a gate that passed."""
    if result.confounding.confounded:
        return []
    limits = result.setup.options.gate
    if result.bound is not None:
        overall = result.bound.share
    else:
        overall = result.verdict.shown.evidence.attack.tpr.high or 1
    in_group = max((group.at_most for group in result.judged_groups), default=0)
    bounds = (limits.share, overall, ""), (limits.group_share, in_group, " in a group")
    return [
        OpenLimit(limit, share, where)
        for limit, share, where in bounds
        if limit is not None and share > limit
    ]


def _with_margin(limits: GateLimits) -> GateLimits:
    """Lowers each limit by the part of the leakage that references with no recipe may miss."""

    def lowered(limit: float | None, floor: float = 0) -> float | None:
        if limit is None:
            return None
        return floor + (limit - floor) * _FOUND_WITHOUT_RECIPE

    return GateLimits(lowered(limits.share), lowered(limits.group_share), lowered(limits.auc, 0.5))


def _unless_accepted(result: Measurements, reason: str, weaknesses: list[str]) -> Decision:
    """Leaves the gate undecided for these weaknesses, unless the owner has accepted them."""
    if result.setup.options.accept_weak:
        return Decision([], accepted=tuple(weaknesses))
    return Decision([], reason, " ".join([*weaknesses, _TO_ACCEPT]))


def _exceeded(limits: GateLimits, result: Measurements) -> Iterator[str]:
    """Gives a clause for each limit that the model is shown to exceed."""
    guarantee = result.guarantee
    if guarantee is not None and guarantee.violated:
        yield f"the claimed ε = {guarantee.claimed_epsilon:g} does not hold"
    limit = _lowest_share(limits)
    if result.best and limit is not None and result.overall_share > limit:
        yield _over(result.best.evidence, "members", limit)
    if limits.group_share is not None:
        yield from _exceeded_in_groups(limits.group_share, result)
    if not result.verdict.is_partial and (clause := _auc_exceeded(limits, result)):
        yield clause
    yield from _exceeded_by_recitation(limits, result)


def _lowest_share(limits: GateLimits) -> float | None:
    """Where all members together pass the limit for a group, some group does."""
    shares = (limit for limit in (limits.share, limits.group_share) if limit is not None)
    return min(shares, default=None)


def _exceeded_by_recitation(limits: GateLimits, result: Measurements) -> Iterator[str]:
    """A personal item fails any gate. Recited members count with those who are identified."""
    recitation, limit = result.recitation, _lowest_share(limits)
    if recitation is None:
        return
    if recitation.items.unexplained:
        yield "the model gives out members' personal items, which no limit allows"
    if limit is None:
        return
    together = result.overall_share + recitation.share_besides(result.flagged)
    if recitation.share > limit:
        yield (
            f"{recitation.share:.1%} of members were recited, beyond what non-members show, above "
            f"{percent(limit)}"
        )
    elif result.overall_share <= limit < together:
        yield f"{together:.1%} of members were identified or recited, above {percent(limit)}"
    elif limits.group_share is not None and recitation.group_share > limits.group_share:
        yield f"more than {percent(limits.group_share)} of the members of a group were recited"


def _exceeded_in_groups(limit: float, result: Measurements) -> Iterator[str]:
    worst = result.worst_group
    if worst and worst.best and worst.best.share > limit:
        yield _over(worst.best, f"the members of {result.title_of(worst)}", limit)
    if any(group.share > max(limit, result.worst_named_share) for group in result.unnamed_groups):
        yield (
            f"more than {percent(limit)} of the members of a group too small to name were "
            "identified"
        )


def _auc_exceeded(limits: GateLimits, result: Measurements) -> str | None:
    if limits.auc is None or not result.leaks:
        return None
    widest = result.verdict.widest
    if widest.auc_gain is None:
        auc = widest.auc.value or 0
        return f"the AUC is {auc:.3f}, above {limits.auc:g}" if auc > limits.auc else None
    gain = widest.auc_gain.value or 0
    allowed = limits.auc - 0.5
    if gain <= allowed:
        return None
    return f"the AUC gains {gain:.3f} from the model, above {allowed:.3g}"


def _over(evidence: Evidence, whose: str, limit: float) -> str:
    found = evidence.attack.found
    beyond = ""
    if evidence.control is not None:
        found -= evidence.control.found
        beyond = " beyond those found without the model"
    return (
        f"{evidence.share:.1%} of {whose} were identified{beyond} ({found:,} of "
        f"{evidence.attack.members:,}), above {percent(limit)}"
    )


def _obstacle(limits: GateLimits, result: Measurements) -> str | None:
    """Says why an audit that exceeded no limit may still not pass, if there is a reason."""
    verdict = result.verdict
    attack = verdict.widest.evidence.attack
    if verdict.scored_too_few:
        return "too few records were scored"
    if result.leaks is None or not _has_room(limits, result):
        return "the result is confounded by a difference between members and non-members"
    if limits.group_share is not None and not result.judged_groups:
        return "no class or group has 20 members and 20 non-members of its own"
    if limits.share is not None and attack.aim > max(attack.asked, limits.share):
        return f"{attack.non_members:,} non-members are too few to test {percent(limits.share)}"
    if verdict.is_partial and _auc_exceeded(limits, result):
        return "the AUC is above its limit, but only top-ranked records were scored"
    limit, recitation = _lowest_share(limits), result.recitation
    if limit is not None and recitation is not None and recitation.may_exceed(limit):
        return "the share recited is above the limit, but the non-members are too few to be sure"
    return None


def _has_room(limits: GateLimits, result: Measurements) -> bool:
    """Whether an attack could exceed each limit at all, on top of what is found with no model."""
    control = result.verdict.widest.evidence.control
    control_auc = result.verdict.control_auc
    if control is None or control_auc is None:
        return True
    needed = [control.share + limit for limit in (limits.share, limits.group_share) if limit]
    needed.append((control_auc.value or 0) + (limits.auc or 0.5) - 0.5)
    return max(needed) < 1


def _is_failed_by_references(limits: GateLimits, result: Measurements) -> bool:
    """Whether models like it exceed a limit, so that luck or a slight fault explains a pass."""
    references = result.audited_references
    if references is None:
        return False
    if limits.auc is not None and references.usual_auc() > limits.auc:
        return True
    if limits.share is not None and references.usual_share() > limits.share:
        return True
    if limits.group_share is None:
        return False
    everyone_and_groups = [None, *(group.mask for group in result.judged_groups)]
    return any(references.usual_share(mask) > limits.group_share for mask in everyone_and_groups)
