"""What an officer reads first: how bad it is, for whom, and what she can do herself."""

from leakgauge.audits.judge.bounds import upper_bound
from leakgauge.audits.judge.groups import Group
from leakgauge.audits.judge.recitation import Recitation
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.write.brief.words import (
    breaks_its_claim,
    counted,
    gives_out_items,
    is_unsettled,
    the_model,
    units,
)
from leakgauge.audits.write.page.numbers import up
from leakgauge.reports.brief import Gate, Tone, shortened

_MILD = ("low", "not detected")


def verdict(result: AuditResult) -> str:
    if result.weaknesses and result.severity in _MILD:
        return f"Severity: {result.severity}, in a weak audit"
    return f"Severity: {result.severity}"


def tone(result: AuditResult) -> Tone:
    if result.severity == "high":
        return "grave"
    if result.severity == "moderate" or _has_failed(result) or breaks_its_claim(result):
        return "concerning"
    return "unknown" if is_unsettled(result) or _is_not_judged(result) else "mild"


def gate(result: AuditResult) -> Gate | None:
    decision = result.decision
    if decision is None:
        return None
    if decision.undecided:
        return Gate("not judged", "This is not a pass.")
    if decision.accepted:
        return Gate("passed", "But only because a weak audit was accepted.")
    if not decision.exceeded:
        return Gate("passed", "What was measured is within the limit.")
    if gives_out_items(result):
        return Gate("failed", "No limit allows personal details to leak.")
    if breaks_its_claim(result):
        return Gate("failed", "A claim of privacy does not hold.")
    return Gate("failed", "The leak is above the limit that was set.")


def how_bad(result: AuditResult) -> str:
    """What a model repeats comes before all else, and the next section then has the rest."""
    if result.recitation is not None and result.recites:
        return _repeated(result, result.recitation)
    return of_membership(result)


def of_membership(result: AuditResult) -> str:
    """Says whether an attacker could tell who was in the training data."""
    if result.best is not None:
        return _picked_out(result)
    if result.leaks is None or (result.severity == "inconclusive" and not result.leaks):
        return (
            f"This audit could not settle what {the_model(result)} gives away about the "
            f"{units(result)} that it was trained on. It may be a lot."
        )
    if not result.leaks:
        found = f"No attack could tell which {units(result)} {the_model(result)} was trained on."
        return f"{found} That is no proof of privacy: {_bound(result)}."
    if result.verdict.leaks:
        found = f"Answers hint at which {units(result)} {the_model(result)} was trained on."
    else:
        found = f"In one group, an attacker can tell who {the_model(result)} was trained on."
    if result.doubts:
        return f"{found} The leak may be far larger."
    return f"{found} Overall none were clearly picked out, but {_bound(result)}."


def _picked_out(result: AuditResult) -> str:
    assert result.best is not None
    evidence = result.best.evidence
    attack = evidence.attack
    found = (
        f"An attacker picked out {attack.found:,} of the {attack.members:,} {units(result)} that "
        f"{the_model(result)} was trained on"
    )
    if evidence.control is not None:
        found += f", against {evidence.control.found:,} without the model."
    else:
        wrongly = f"{attack.false:,} of {attack.non_members:,} others"
        found += f" ({attack.share:.1%}), and wrongly picked {wrongly}."
    if result.severity == "low":
        return f"{found} Up to {up(upper_bound(result.verdict).share)} is possible."
    return found


def _bound(result: AuditResult) -> str:
    return f"up to {up(upper_bound(result.verdict).share)} might be picked out"


def _repeated(result: AuditResult, recitation: Recitation) -> str:
    counts = recitation.counts
    text = (
        f"word for word the text of {counts.members:,} of the {counts.members_tested:,} "
        f"{units(result)} tested from its training data"
    )
    if not gives_out_items(result):
        others = f"{counts.non_members:,} of {counts.non_members_tested:,} others"
        return f"The model repeated {text}, against {others}."
    details = counted(len(recitation.items.unexplained), "personal detail")
    found = f"The model gave out {details} from its training data, such as contact details."
    if not (recitation.recites_overall or recitation.group_share):
        return found
    return (
        f"{found} It repeated the text of {counts.members:,} of {counts.members_tested:,} "
        f"{units(result)} word for word."
    )


def who(result: AuditResult) -> str:
    """Names the most exposed group, unless it is too small to name."""
    if gives_out_items(result):
        return "People whose personal details are in the training text."
    if result.leaks is not None and result.unnamed_group_is_worst:
        return "A group too small to name here is far more exposed than these figures show."
    if result.recites:
        return "People who wrote the training text, or are described in it."
    if result.leaks is None:
        return "Not known. It could be anyone in the training data."
    worst = result.worst_group
    if worst is not None and worst.best is not None and result.stands_out(worst):
        beyond = "" if worst.best.control is None else " thanks to the model"
        return f"In {_title(result, worst)}, {worst.share:.1%} were picked out{beyond}."
    if not result.judged_groups:
        return "Anyone in the training data. There were no groups large enough to compare."
    if result.doubts or result.severity == "high":
        return "Anyone in the training data. No group clearly stood out."
    loosest = max(result.judged_groups, key=lambda group: group.at_most)
    return (
        f"No group stood out, but in {_title(result, loosest)} up to {up(loosest.at_most)} may be."
    )


def _title(result: AuditResult, group: Group) -> str:
    return result.title_of(group, shortened)


def first_step(result: AuditResult) -> str:
    """Gives a step that takes no engineer."""
    if result.severity == "high":
        return "Hold the release. If the model is in use, limit who may query it."
    if _has_failed(result) or breaks_its_claim(result):
        return "Hold the release, and ask the model's owner for one that leaks less."
    if result.is_swapped or result.doubts or result.confounding.confounded:
        return "Do not sign off yet. Ask for the inputs to be checked and the audit repeated."
    if result.severity == "moderate":
        return "Limit who may query the model, until you have weighed the harm to these people."
    if is_unsettled(result) or _is_not_judged(result) or _was_let_pass(result):
        return "Do not sign off on this result alone. Ask for a stronger audit."
    if result.policy:
        return "Make the tested defences a condition of use, and set a date to audit again."
    if result.severity == "low":
        return "Record whether this leak is acceptable, and set a date to audit again."
    return "File this page, and require a new audit when the model or its data changes."


def _has_failed(result: AuditResult) -> bool:
    return result.decision is not None and bool(result.decision.exceeded)


def _is_not_judged(result: AuditResult) -> bool:
    return result.decision is not None and result.decision.undecided is not None


def _was_let_pass(result: AuditResult) -> bool:
    return result.decision is not None and bool(result.decision.accepted)
