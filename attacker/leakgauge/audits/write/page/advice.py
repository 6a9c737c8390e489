"""What the owner should do next, from what this audit found and this model's own settings."""

from collections.abc import Iterator

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.write.page.retraining import how_to_retrain, reads_tokens


def next_steps(result: AuditResult) -> list[str]:
    said = [*_repairs(result)]
    if result.leaks:
        said += _remedies(result)
    elif result.leaks is not None and not result.weaknesses:
        said.append("Audit again whenever the model or its training set changes.")
    return said


def _repairs(result: AuditResult) -> Iterator[str]:
    """What would make the audit itself sounder."""
    if result.doubts:
        yield "Mend what is named above, and audit again."
    if result.is_swapped:
        yield "Check which file the model was trained on, and audit again."
    if result.confounding.confounded:
        persons = " If a person has several rows, name her column with --person."
        yield (
            "Audit again with non-members drawn at random from the same pool as the members, and "
            f"prepared in the same way.{persons * (not result.units.are_persons)}"
        )
    if result.weaknesses:
        yield "Make the audit stronger, as described above, and run it again."
    elif result.verdict.is_partial:
        yield (
            "To see all that the model itself leaks, let a run score every record. A quota rules "
            "that out, and so does a --method that only searches."
        )


def _remedies(result: AuditResult) -> Iterator[str]:
    how = how_to_retrain(result)
    retrain = f"Retrain so that it learns less of single records, and audit again: {how}."
    if not reads_tokens(result):
        retrain += " leakgauge harden finds how much, and at what price in accuracy."
    yield retrain
    if result.service.spec.is_language_model and not result.service.disclosure.label_only:
        yield "If callers do not need their prompts' log-probabilities, stop giving them."
    if result.unnamed_group_is_worst:
        yield (
            "Find the small group that is most exposed among the rows of risk.csv that are flagged "
            "in a group, and judge the new model with --fail-above-group."
        )
    elif (worst := result.worst_group) and result.stands_out(worst):
        yield (
            f"Judge the new model by {result.title_of(worst)}, with --fail-above-group. The "
            "overall figure can fall while a group stays exposed."
        )
    early = ""
    if result.best and len(found := result.best.found_at) >= 10:
        early = f": the first 10 members took {found[9]:,} queries"
    yield (
        "Until then, let only those query the model who may know who was in its training set. A "
        f"quota slows an attacker, and does not stop one{early}."
    )
    yield "risk.csv lists the records by how exposed they are. It names them, so do not share it."
