"""What the page says of the calibrated scorer, which knows more than the other attackers do."""

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import CALIBRATED

_WHO = "a stronger attacker, who already knows part of the training set"


def label(result: AuditResult) -> list[str]:
    """Goes with the finding, wherever the calibrated scorer was among the runs."""
    verdict = result.verdict
    if not any(run.is_calibrated for run in verdict.runs):
        return []
    if verdict.best is None or not verdict.best.is_calibrated:
        worst = result.worst_group
        if worst and worst.best and worst.best.name == CALIBRATED:
            return [f"The figure for the most exposed group is that of {_WHO}."]
        return [f"The audit also tried {_WHO}."]
    plain = verdict.best_without_known_members
    if plain is None:
        return [f"This is {_WHO}. Without that knowledge, no run's flags beat chance."]
    found = plain.evidence.attack.found
    return [f"This is {_WHO}. Without that knowledge, {found:,} were identified."]


def assumption(result: AuditResult) -> list[str]:
    """Says what it knows, for the section on the assumed attacker."""
    if not any(run.is_calibrated for run in result.verdict.runs):
        return []
    noun = result.units.noun
    return [
        f"The run {CALIBRATED} is an exception. It is {_WHO}: it is told which of four fifths of "
        f"the {noun} are members, learns from the model's answers for those, and judges the other "
        "fifth. Each fifth takes its turn. It finds more where the references are unlike yours."
    ]
