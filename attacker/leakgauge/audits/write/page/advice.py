"""What the owner should do next, from what this audit found and this model's own settings."""

from collections.abc import Iterator

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.write.page import recitation
from leakgauge.audits.write.page.retraining import how_to_retrain

_PRIVATE_FILE = (
    "risk.csv lists the records by how exposed they are. It names them, so do not share it."
)


def next_steps(result: AuditResult) -> list[str]:
    """Lists the steps, with the most urgent first."""
    steps = list(_repairs(result))
    if result.leaks or result.recites:
        steps += _remedies(result)
    elif result.leaks is not None and not (result.weaknesses or _is_gate_undecided(result)):
        steps.append("Audit again whenever the model or its training set changes.")
    return steps


def first_steps(result: AuditResult) -> list[str]:
    """Lists the first step that would mend the audit, and the first that would mend the model."""
    steps = next_steps(result)[:1]
    if result.leaks or result.recites:
        retraining = next(_remedies(result))
        if retraining not in steps:
            steps.append(retraining)
    return steps


def _is_gate_undecided(result: AuditResult) -> bool:
    return result.decision is not None and result.decision.undecided is not None


def _repairs(result: AuditResult) -> Iterator[str]:
    """What would make the audit itself sounder."""
    if result.doubts:
        yield "Mend what is named above, and audit again."
    if result.is_swapped:
        yield "Check which records the model was trained on, and audit again."
    if result.confounding.confounded:
        step = (
            "Audit again with non-members drawn at random from the same pool as the members, and "
            "prepared in the same way."
        )
        if not result.units.are_persons:
            step += " If a person has several rows, name her column with --person."
        yield step
    if result.weaknesses:
        yield "Make the audit stronger, as described above, and run it again."
    elif result.verdict.is_partial:
        yield (
            "To see all that the model itself leaks, let a run score every record. A quota rules "
            "that out, and so does a --method that only searches."
        )


def _remedies(result: AuditResult) -> Iterator[str]:
    """What would make the model leak less."""
    spec = result.service.spec
    how = how_to_retrain(result.settings, spec.reads_tokens, result.is_network)
    retrain = f"Retrain so that the model memorises less, and audit again: {how}."
    if not spec.reads_tokens:
        retrain += " leakgauge harden searches for such settings, and shows their cost in accuracy."
        if not (result.setup.references.matched or result.setup.references.are_heads):
            retrain += " For this model, it needs --like or --trainer."
    yield recitation.ADVICE if result.recites else retrain
    has_no_scores = result.service.disclosure.label_only or result.read_only_replies
    if spec.task.words.withholding_advice and not has_no_scores:
        yield spec.task.words.withholding_advice
    if result.unnamed_group_is_worst:
        yield (
            "To find the small group that is most exposed, see the rows of risk.csv with "
            "flagged_in_group set. Judge the new model with --fail-above-group."
        )
    elif (worst := result.worst_group) and result.stands_out(worst):
        yield (
            f"Judge the new model by {result.title_of(worst)}, with --fail-above-group. The "
            "overall figure can fall while a group stays exposed."
        )
    early = ""
    if result.best and len(result.best.found_at) >= 10:
        early = f": the first 10 members took {result.best.found_at[9]:,} queries"
    allowed = "read the training data" if result.recites else "know who was in training"
    yield (
        f"Until then, give access only to people who are allowed to {allowed}. A "
        f"quota slows an attacker, and does not stop one{early}."
    )
    yield recitation.PRIVATE_FILES if result.recites else _PRIVATE_FILE
