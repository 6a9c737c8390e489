"""What follows from the result: its colour, the release gate, and what the officer can do."""

from collections.abc import Iterator

from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.officer.account import Account
from leakgauge.remedies.officer.leakage import is_unsure
from leakgauge.reports.brief import Gate, Tone

_LIMIT_ACCESS = "limit who may query"


def tone(result: BeforeAndAfter, account: Account) -> Tone:
    """Only a new model with little leakage, and nothing against it, gets the mild colour."""
    severity = result.latest.figures.severity
    if severity == "high" or (result.after is not None and result.shortfalls):
        return "grave"
    if severity == "moderate" or result.canaries_stay_exposed or account.file_lists_values:
        return "concerning"
    if is_unsure(result.latest) or result.failures:
        return "unknown"
    return "mild"


def gate(result: BeforeAndAfter, account: Account) -> Gate | None:
    """Agrees with the exit code. A pass on quality alone would reassure, so it is not shown."""
    if result.after is None:
        return Gate("failed", "No remedy both leaked less and kept the quality.")
    if result.shortfalls:
        return Gate("failed", _why_failed(result, account))
    if result.failures:
        return Gate("not judged", "The audit cannot show that the limits are met.")
    if not result.has_leakage_gate:
        return None
    if result.weakness_accepted:
        return Gate("passed", "It passed only because a weak audit was accepted.")
    return Gate("passed", "The measured leakage is within the owner's limits.")


def _why_failed(result: BeforeAndAfter, account: Account) -> str:
    if result.failed_gates and account.missed_quality:
        return "The new model misses the limits on leakage and quality."
    if result.failed_gates:
        return "The new model leaks more than the owner allows."
    if account.missed_quality:
        return "The new model lost more quality than is allowed."
    if result.comparison is not None and result.comparison.rises:
        return "Leakage rose."
    return "The new model lacks the guarantee that was asked for."


def first_step(result: BeforeAndAfter, account: Account) -> str:
    """Gives what the officer can do herself, with no engineer."""
    if result.after is None:
        return _without_new_model(result)
    severity = result.after.figures.severity
    if result.shortfalls:
        return f"Do not approve the new model yet. Ask the owner to {_LIMIT_ACCESS} the old one."
    if severity == "high":
        return f"Do not treat the leak as fixed. Ask the owner to {_LIMIT_ACCESS} either model."
    if result.failures or is_unsure(result.after):
        return "Do not approve the new model yet. Ask the owner for a full, conclusive audit."
    if account.file_lists_values:
        return "Ask the owner to keep the new model's file as private as the training data."
    if severity == "moderate":
        return (
            f"Decide if these people can bear this risk, and ask the owner to {_LIMIT_ACCESS} it."
        )
    if not result.leakage_fell:
        return f"Ask the owner if the change is worth making, and to {_LIMIT_ACCESS} either model."
    return f"Ask the owner to replace the old model with the new one, and to {_LIMIT_ACCESS} it."


def _without_new_model(result: BeforeAndAfter) -> str:
    before = result.before
    if before.figures.leakage_detected:
        return f"Ask the owner who can query the old model now, and to {_LIMIT_ACCESS} it."
    if is_unsure(before):
        return "Do not rely on this result. Ask the owner for a full, conclusive audit."
    return "Keep this sheet on file, and ask for a new audit whenever the model is retrained."


def further_steps(result: BeforeAndAfter, account: Account) -> Iterator[str]:
    if result.after is None:
        yield "The old model stays as leaky as it was."
    else:
        yield "The old model, and each copy of it, stays as leaky as it was until it is replaced."
    yield from account.steps
    if result.after is not None and not result.has_leakage_gate:
        yield "No limit on leakage was set, so agree one with the owner."
