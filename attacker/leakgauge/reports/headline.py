"""The report's finding in plain words."""

from collections.abc import Mapping, Sequence

from leakgauge.evaluation.leakage import Flags, first_alarm
from leakgauge.results.best_run import best_run, rated
from leakgauge.results.findings import Finding


def headline(findings: Sequence[Finding], truth: Mapping[str, bool] | None) -> list[str]:
    """Gives the sentences that open a report."""
    if truth is None:
        return ["Leakage was not measured, as no --truth was given: flagged records are unchecked."]
    runs = rated(findings)
    if best := best_run(runs):
        first = f"The run {best.finding.name} {identified(best.finding, sum(truth.values()))}."
        if len(findings) > 1:
            first += f" It is the best of {len(findings)} runs, picked after the fact."
        return [first, noticed(best.finding)]
    if overshot := [run.finding.name for run in runs if run.flags_beat_chance]:
        return [
            f"The model leaks, but {', '.join(overshot)} went far past the false-positive rate "
            "that was asked for. So many were flagged wrongly that the flags do not count as "
            "members identified."
        ]
    if separating := [run.finding.name for run in runs if run.shows_leakage]:
        return [
            f"The model leaks: members score higher than non-members in {', '.join(separating)}. "
            "No run flagged enough of them to beat chance at its own threshold."
        ]
    if all(finding.leakage is None or finding.leakage.auc.reason for finding in findings):
        return ["Leakage is undefined: no run scored both a member and a non-member."]
    return [
        "No leakage was detected: no run told members from non-members better than chance. "
        "That does not show that the model is private; a stronger method may succeed."
    ]


def flags_of(finding: Finding) -> Flags:
    assert finding.flags is not None
    return finding.flags


def identified(finding: Finding, all_members: int) -> str:
    """Says what a run identified and at what cost, as a clause that follows its name."""
    flags = flags_of(finding)
    cost = finding.run.cost
    reused = f" and {cost.reused_replies:,} reused replies" if cost.reused_replies else ""
    return (
        f"identified {flags.members_found:,} of the {all_members:,} training records with "
        f"{finding.spent}{reused}, and wrongly flagged {flags.false_positives:,} "
        f"{'other' if flags.false_positives == 1 else 'others'}"
    )


def noticed(finding: Finding) -> str:
    """Says whether the service raised an alarm about a run, and whether it blocked it."""
    if finding.blocked_at is None:
        return _alarm(finding)
    return f"{_alarm(finding)} It blocked the run after {finding.blocked_at:,} queries."


def _alarm(finding: Finding) -> str:
    exposure = finding.run.exposure
    if exposure is None:
        return "Whether the service noticed was not observed."
    if finding.run.cost.reused_replies:
        return "The service saw only part of that run, as it reused earlier runs' replies."
    if not exposure.alarms:
        why = "raised no alarm" if exposure.rules else "had no alarm rule on"
        return f"The service logged {exposure.queries:,} queries and {why}."
    return (
        f"The service's {exposure.alarms[0].rule} alarm went off at query "
        f"{first_alarm(finding.run):,}, when {flags_of(finding).found_before_first_alarm:,} "
        "had been identified."
    )
