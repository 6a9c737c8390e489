"""The release gate: limits on leakage, which an audit passes, fails or cannot judge."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from leakgauge.audits.judge.verdict import Evidence
from leakgauge.common.quantities import parse_share, percent
from leakgauge.reports.report import Inconclusive as Inconclusive

if TYPE_CHECKING:
    from leakgauge.audits.judge.result import AuditResult

_FAILED_BY_REFERENCES = (
    "Most of its references, which were trained like the model, would fail this gate. The model "
    "may seem better because it has seen some of the non-members, because it is slightly misread, "
    "or by luck. Check the files, and audit again with more non-members."
)
_TO_ACCEPT = "To let such an audit pass, give --accept-weak."


class Decision(NamedTuple):
    exceeded: list[str]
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
            return [f"not judged: {self.explanation.removesuffix('.')}"]
        return self.exceeded


@dataclass(frozen=True)
class Gate:
    share: float | None
    group_share: float | None
    auc: float | None

    @classmethod
    def of(cls, share: float | str | None, group: float | str | None, auc: float | None) -> "Gate":
        return cls(
            None if share is None else parse_share(share, "--fail-above"),
            None if group is None else parse_share(group, "--fail-above-group"),
            auc,
        )

    def decide(self, result: "AuditResult") -> Decision | None:
        """Judges the limits, or gives None if none was set. Chance leakage fails nothing."""
        if self == Gate(None, None, None):
            return None
        if result.is_swapped:
            return Decision([], "the two files may be swapped")
        # A doubt or a drift can only have hidden leakage, so it stops a pass and not a failure.
        if exceeded := [*self._exceeded(result)]:
            return Decision(exceeded)
        if result.doubts:
            reason = "the model may have been misread, which would hide leakage"
            if result.is_at_odds_with_references:
                reason = "the model disagrees with its references, so leakage may be hidden"
            return Decision([], reason, " ".join(result.doubts))
        if obstacle := next(self._obstacles(result), None):
            return Decision([], obstacle)
        reason, details = "the audit is too weak", tuple(result.weaknesses)
        if not details and self._is_failed_by_references(result):
            reason, details = "models like this one exceed the limit", (_FAILED_BY_REFERENCES,)
        if details and not result.plan.settings.accept_weak:
            return Decision([], reason, " ".join([*details, _TO_ACCEPT]))
        return Decision([], accepted=details)

    def _obstacles(self, result: "AuditResult") -> Iterator[str]:
        """Why an audit that exceeded no limit may still not pass."""
        verdict, own = result.verdict, result.verdict.widest.evidence.attack
        if verdict.scored_too_few:
            yield "too few records were scored"
        if result.leaks is None or not self._has_room(result):
            yield "the result is confounded by a difference between the two files"
        if self.group_share is not None and not result.judged_groups:
            yield "no class or group has 20 members and 20 non-members of its own"
        if self.share is not None and own.aim > max(own.asked, self.share):
            yield f"{own.non_members:,} non-members are too few to test {percent(self.share)}"
        if verdict.is_partial and self._auc_exceeded(result):
            yield "the AUC is above its limit, but only top-ranked records were scored"

    def _is_failed_by_references(self, result: "AuditResult") -> bool:
        """Whether models like it exceed a limit, so that luck or a slight fault explains a pass."""
        references = result.audited_references
        if references is None:
            return False
        usual_and_limit = []
        if self.auc is not None:
            usual_and_limit.append((references.usual_auc(), self.auc))
        if self.share is not None:
            usual_and_limit.append((references.usual_share(), self.share))
        if self.group_share is not None:
            for mask in [None, *(group.mask for group in result.judged_groups)]:
                usual_and_limit.append((references.usual_share(mask), self.group_share))
        return any(usual > limit for usual, limit in usual_and_limit)

    def _exceeded(self, result: "AuditResult") -> Iterator[str]:
        if (checked := result.guarantee) and checked.violated:
            yield f"the claimed ε = {checked.claimed_epsilon:g} does not hold"
        best = result.best
        limits = [limit for limit in (self.share, self.group_share) if limit is not None]
        # Where all members together pass the limit for a group, some group does.
        if best and limits and best.evidence.share > min(limits):
            yield _over(best.evidence, "members", min(limits))
        worst, limit = result.worst_group, self.group_share
        if limit is not None and worst and worst.best and worst.best.share > limit:
            yield _over(worst.best, f"the members of {result.title_of(worst)}", limit)
        if limit is not None and any(
            group.share > max(limit, result.worst_named_share) for group in result.unnamed_groups
        ):
            yield (
                f"more than {percent(limit)} of the members of a group too small to name were "
                "identified"
            )
        if not result.verdict.is_partial and (said := self._auc_exceeded(result)):
            yield said

    def _auc_exceeded(self, result: "AuditResult") -> str | None:
        if self.auc is None or not result.leaks:
            return None
        if (gain := result.verdict.widest.auc_gain) is None:
            auc = result.verdict.widest.auc.value or 0
            return f"the AUC is {auc:.3f}, above {self.auc:g}" if auc > self.auc else None
        if (gain.value or 0) <= (limit := self.auc - 0.5):
            return None
        return f"the AUC gains {gain.value:.3f} from the model, above {limit:.3g}"

    def _has_room(self, result: "AuditResult") -> bool:
        """Whether the control leaves room for a gain that would pass each limit."""
        control, auc = result.verdict.widest.evidence.control, result.verdict.control_auc
        if control is None or auc is None:
            return True
        shares = [control.share + limit for limit in (self.share, self.group_share) if limit]
        return max([*shares, (auc.value or 0) + (self.auc or 0.5) - 0.5]) < 1


def _over(evidence: Evidence, whose: str, limit: float) -> str:
    found = evidence.attack.found
    beyond = ""
    if evidence.control is not None:
        found, beyond = found - evidence.control.found, " beyond those found without the model"
    return (
        f"{evidence.share:.1%} of {whose} were identified{beyond} ({found:,} of "
        f"{evidence.attack.members:,}), above {percent(limit)}"
    )
