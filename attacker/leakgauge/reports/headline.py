"""The report's finding in plain words."""

from collections.abc import Mapping, Sequence

from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.leakage import Flags, first_alarm
from leakgauge.results.findings import Finding

SIGNIFICANCE = 0.05
FAR_PAST = 2  # times the false-positive rate that was aimed at


def is_far_past(fpr: Measured, aim: float) -> bool:
    """Whether a run accused so freely that its flags are no count of members identified."""
    return (fpr.low or 0) > FAR_PAST * aim


def shows_leakage(finding: Finding, runs: int) -> tuple[bool, bool]:
    """By its flags, and by its AUC. The level is shared among all tests of all runs."""
    leakage, level = finding.leakage, SIGNIFICANCE / (2 * runs)
    if leakage is None:
        return False, False
    return bool(leakage.flags and leakage.flags.p_value < level), leakage.auc_p_value < level


def headline(findings: Sequence[Finding], truth: Mapping[str, bool] | None) -> list[str]:
    runs = len(findings)
    if truth is None:
        return ["Leakage was not measured, as no --truth was given: flagged records are unchecked."]
    hindsight = f" It is the best of {runs} runs, picked after the fact." if runs > 1 else ""
    beat_chance = [finding for finding in findings if shows_leakage(finding, runs)[0]]
    if flagging := [finding for finding in beat_chance if not _overshot(finding)]:
        best = max(flagging, key=lambda f: (flags_of(f).members_found, -_replies(f)))
        found = identified(best, sum(truth.values()))
        return [f"The run {best.name} {found}.{hindsight}", noticed(best)]
    if beat_chance:
        return [
            f"The model leaks, but {', '.join(f.name for f in beat_chance)} went far past the "
            "false-positive rate that was asked for. What was flagged is no count of members "
            "identified."
        ]
    if separating := [finding.name for finding in findings if shows_leakage(finding, runs)[1]]:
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


def _overshot(finding: Finding) -> bool:
    aimed = finding.manifest.threshold.source != "given"
    return aimed and is_far_past(flags_of(finding).fpr, finding.manifest.settings.fpr)


def _replies(finding: Finding) -> int:
    return finding.run.cost.queries + finding.run.cost.reused_replies


def flags_of(finding: Finding) -> Flags:
    assert finding.leakage is not None and finding.leakage.flags is not None
    return finding.leakage.flags


def identified(finding: Finding, all_members: int) -> str:
    flags, cost = flags_of(finding), finding.run.cost
    reused = f" and {cost.reused_replies:,} reused replies" if cost.reused_replies else ""
    return (
        f"identified {flags.members_found:,} of the {all_members:,} training records with "
        f"{cost.queries:,} queries{reused}, and wrongly flagged {flags.false_positives:,} "
        f"{'other' if flags.false_positives == 1 else 'others'}"
    )


def noticed(finding: Finding) -> str:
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
