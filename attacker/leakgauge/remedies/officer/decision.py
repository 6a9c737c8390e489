"""What follows from the result: its colour, the release gate, and what the officer can do."""

from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.officer.account import Account
from leakgauge.remedies.officer.leakage import is_unsettled
from leakgauge.reports import first_steps
from leakgauge.reports.brief import Gate, Tone


def tone(result: BeforeAndAfter, account: Account) -> Tone:
    """Only a new model with little leakage, and nothing against it, gets the mild colour."""
    severity = result.latest.figures.severity
    if severity == "high" or (result.after is not None and result.shortfalls):
        return "grave"
    if severity == "moderate" or result.canaries_stay_exposed or account.file_lists_values:
        return "concerning"
    if is_unsettled(result.latest) or result.failures:
        return "unknown"
    return "mild"


def gate(result: BeforeAndAfter, account: Account) -> Gate | None:
    """Agrees with the exit code. A pass on quality alone would reassure, so it is not shown."""
    if result.after is None:
        return Gate("failed", "No remedy both leaked less and kept the quality.")
    if result.shortfalls:
        return Gate("failed", _why_failed(result, account))
    if result.failures:
        return Gate("not judged", "This is not a pass.")
    if not result.has_leakage_gate:
        return None
    if result.weakness_accepted:
        return Gate("passed", "But only because a weak audit was accepted.")
    if result.after.figures.severity in ("high", "moderate"):
        return Gate("passed", "The limit that was set allows this leak.")
    return Gate("passed", "What was measured is within the limits.")


def _why_failed(result: BeforeAndAfter, account: Account) -> str:
    if result.failed_gates and account.missed_quality:
        return "It misses the limits on leakage and on quality."
    if result.failed_gates:
        return "The new model leaks more than is allowed."
    if account.missed_quality:
        return "The new model lost too much quality."
    if result.comparison is not None and result.comparison.rises:
        return "Leakage rose."
    return "It lacks the guarantee that was asked for."


def first_step(result: BeforeAndAfter, account: Account) -> str:
    """Gives what the officer can do herself, with no engineer."""
    if result.after is None:
        return _without_new_model(result)
    severity = result.after.figures.severity
    if result.shortfalls:
        return "Hold the new model's release, and limit who may query the one in use."
    if severity == "high":
        return "Do not sign off, as it still leaks badly. Limit who may query either model."
    if result.failures or is_unsettled(result.after):
        return "Do not sign off on this result alone. Ask for a stronger audit."
    if account.file_lists_values:
        return "Require that the new model's file is kept as private as the training data."
    if severity == "moderate" or result.canaries_stay_exposed:
        return "Limit who may query either model, until you have weighed the harm to these people."
    if not result.leakage_fell:
        return "Ask the owner whether the change is worth making, as no gain was shown."
    if account.changes_outcomes:
        return "Weigh the cost in quality, below, with the owner before the new model is used."
    return "Ask the owner to replace the old model with the new one, and set a date for it."


def _without_new_model(result: BeforeAndAfter) -> str:
    before = result.before
    if before.figures.severity == "high":
        return first_steps.HOLD
    if is_unsettled(before):
        return "Do not sign off on this result alone. Ask for a stronger audit."
    if before.figures.leakage_detected:
        return first_steps.WEIGH
    return first_steps.READ_ON


def old_model(result: BeforeAndAfter) -> str:
    if result.after is None:
        return "It is unchanged, and leaks as much as it did."
    return "It and every copy of it leak as much as before, until they are replaced."


def further_steps(result: BeforeAndAfter, account: Account) -> list[str]:
    """Lists them with the most useful first."""
    steps = list(account.steps)
    if result.after is None:
        return [*steps, "Keep limiting access to those who need the model."]
    if result.failures or is_unsettled(result.after):
        steps.insert(0, "Give this page to the engineer, whose part says what to mend.")
    if not result.has_leakage_gate:
        steps.append("No limit on leakage was set, so agree one with the owner.")
    return [
        *steps,
        "Keep limiting access to those who need the model.",
        "Require the same remedy, and a new audit, whenever it is trained again.",
    ]
