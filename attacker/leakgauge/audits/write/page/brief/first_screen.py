"""What an officer reads first: how bad it is, for whom, and what she can do herself."""

from collections.abc import Callable

from leakgauge.audits.judge.bounds import upper_bound
from leakgauge.audits.judge.recitation import Recitation
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import Evidence
from leakgauge.audits.write.page.brief.words import (
    NO_GROUPS,
    breaks_its_claim,
    counted,
    gives_out_items,
    is_unsettled,
    the_model,
    units,
)
from leakgauge.audits.write.page.numbers import up
from leakgauge.reports import first_steps
from leakgauge.reports.brief import Gate, Tone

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
    if not decision.exceeded and result.severity not in _MILD:
        return Gate("passed", "The limit that was set allows this leak.")
    if not decision.exceeded:
        if result.setup.options.gate.group_share is None:
            return Gate("passed", "But only on average: no limit was set for groups.")
        return Gate("passed", "What was measured is within the limit.")
    if gives_out_items(result):
        return Gate("failed", "No limit allows personal details to leak.")
    if breaks_its_claim(result) and len(decision.exceeded) == 1:
        return Gate("failed", "A claimed guarantee does not hold.")
    return Gate("failed", "The leak is above the limit that was set.")


def how_bad(result: AuditResult) -> str:
    """What a model repeats comes before all else, and the next section then has the rest."""
    if result.recitation is not None and result.recites:
        return _repeated(result, result.recitation)
    return of_membership(result)


def of_membership(result: AuditResult) -> str:
    """Says whether an attacker could tell who was in the training data."""
    model = the_model(result)
    if result.leaks is None or (result.severity == "inconclusive" and not result.leaks):
        return (
            f"This audit could not settle what {model} reveals about the people in its training "
            "data. It may be a lot."
        )
    if not result.leaks:
        return (
            f"Simulated attacks could not tell who was in the training data of {model}. That is no "
            f"proof of privacy: up to {_bound(result)} of those {units(result)} might still be "
            "picked out, and more by stronger attacks."
        )
    if result.best is not None:
        found = _picked_out(result, result.best.evidence)
    elif result.verdict.leaks and not (result.leaking_groups or result.unnamed_groups):
        found = _hinted(result)
    else:
        found = f"Within one group, {model} reveals who was in its training data."
    if result.severity == "inconclusive":
        return f"{found} The leak may be far larger."
    if result.severity == "low" or (result.best is None and not result.doubts):
        return f"{found} Overall, up to {_bound(result)} might be clearly picked out."
    return found


def _picked_out(result: AuditResult, evidence: Evidence) -> str:
    attack = evidence.attack
    found = (
        f"{the_model(result).capitalize()} can reveal who was in its training data. A simulated "
        f"attacker picked out {attack.found:,} of those {attack.members:,} {units(result)}"
    )
    if evidence.control is not None:
        return f"{found}, against {evidence.control.found:,} without the model."
    wrongly = f"{attack.false:,} of {attack.non_members:,} others"
    return f"{found} ({attack.share:.1%}), and wrongly picked {wrongly}."


def _hinted(result: AuditResult) -> str:
    """Words a leak that only the AUC shows."""
    found = f"{the_model(result).capitalize()} hints at who was in its training data."
    if result.verdict.is_partial or result.confounding.confounded:
        return f"{found} A simulated attacker could not be sure of anyone."  # the AUC would mislead
    return (
        f"{found} A simulated attacker told which of two {units(result)} was in it "
        f"{result.verdict.widest.auc.value:.1%} of the time; guessing gives 50%."
    )


def _bound(result: AuditResult) -> str:
    return up(upper_bound(result.verdict).share)


def _repeated(result: AuditResult, recitation: Recitation) -> str:
    counts = recitation.counts
    repeated = f"{counts.members:,} of {counts.members_tested:,} {units(result)}"
    if not gives_out_items(result):
        return (
            f"In a simulated attack, the model repeated its training text word for word: for "
            f"{repeated} in training, against {counts.non_members:,} of "
            f"{counts.non_members_tested:,} others."
        )
    details = counted(len(recitation.items.unexplained), "personal detail")
    found = (
        f"In a simulated attack, the model gave out at least {details} (like an e-mail address) "
        "from its training data."
    )
    if not (recitation.recites_overall or recitation.group_share):
        return found
    return f"{found} It repeated the text of {repeated} word for word."


def who(result: AuditResult, shorten: Callable[[str], str]) -> str:
    """Names the most exposed group, unless it is too small to name."""
    of_recitation = "People who wrote the training text, or are described in it."
    if gives_out_items(result):
        of_recitation = "People whose personal details are in the training text."
    if result.leaks is not None and result.unnamed_group_is_worst:
        unnamed = "A group too small to name here is far more exposed than these figures show."
        return f"{of_recitation} {unnamed}" if result.recites else unnamed
    if result.recites:
        return of_recitation
    if result.leaks is None:
        return "Not known. It could be anyone in the training data."
    worst = result.worst_group
    if worst is not None and worst.best is not None and result.stands_out(worst):
        attack, control = worst.best.attack, worst.best.control
        title = result.title_of(worst, shorten)
        found = f"In {title}, {attack.found:,} of {attack.members:,} were picked out"
        if control is not None:
            return f"{found}, against {control.found:,} without the model."
        return f"{found} ({attack.share:.1%})."
    if not result.judged_groups:
        return "Anyone in the training data. No groups were large enough to compare."
    # Classes alone say little about which people are at risk, so they must not reassure.
    has_only_classes = result.setup.options.by is None
    if result.severity in ("high", "inconclusive"):
        comparison = NO_GROUPS if has_only_classes else "No group clearly stood out."
        return f"Anyone in the training data. {comparison}"
    comparison = f"Not known. {NO_GROUPS}" if has_only_classes else "No group stood out."
    loosest = max(result.judged_groups, key=lambda group: group.at_most)
    return (
        f"{comparison} In {result.title_of(loosest, shorten)}, up to {up(loosest.at_most)} might "
        "be picked out."
    )


def first_step(result: AuditResult) -> str:
    """Gives a step that takes no engineer."""
    if gives_out_items(result):
        return "Hold the release. If the model is in use, suspend it, as any user may see these."
    if result.severity == "high":
        return first_steps.HOLD
    if _has_failed(result) or breaks_its_claim(result):
        return "Hold the release, and ask the model's owner for one that leaks less."
    if result.is_swapped or result.doubts or result.confounding.confounded:
        return "Do not sign off. Hold the release and limit access, until the audit is corrected."
    if result.severity == "moderate":
        return first_steps.WEIGH
    if is_unsettled(result) or _is_not_judged(result) or _was_let_pass(result):
        return "Do not sign off on this result alone. Ask for a stronger audit."
    if result.policy:
        return "Make the tested defences a condition of use, and set a date to audit again."
    if result.severity == "low":
        return "Record whether this leak is acceptable, and set a date to audit again."
    return first_steps.READ_ON


def _has_failed(result: AuditResult) -> bool:
    return result.decision is not None and bool(result.decision.exceeded)


def _is_not_judged(result: AuditResult) -> bool:
    return result.decision is not None and result.decision.undecided is not None


def _was_let_pass(result: AuditResult) -> bool:
    return result.decision is not None and bool(result.decision.accepted)
