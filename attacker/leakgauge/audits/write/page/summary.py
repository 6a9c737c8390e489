"""The short verdict that `leakgauge audit` prints.

It leaves out the page's detail, but nothing that qualifies the result. Those caveats are the very
sentences that the page has, so that the two cannot drift apart.
"""

import re

from leakgauge.audits.judge.bounds import UpperBound
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.audits.write.page import (
    advice,
    caveats,
    finding,
    monitor_test,
    recipe,
    stronger_attacker,
)
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports.report import as_summary


def summary_of(result: AuditResult) -> str:
    """Gives the severity, what was found, every caveat, the gate's result and the next step."""
    return as_summary(
        [
            f"Severity: {result.severity}.",
            *recipe.scope(result),
            *finding.weakness(result),
            " ".join(finding.with_recitation(result, _outcome(result))),
            " ".join(_worst_group(result)),
            *finding.tested_policy(result),
            _monitor(result),
            *(f"Note: {note}" for note in _notes(result)),
            *finding.warnings(result),
            _next_step(result),
        ]
    )


def _outcome(result: AuditResult) -> list[str]:
    """Puts the two usual outcomes in words that need no definition, and others as the page does."""
    if result.leaks is None:
        return [*finding.of_membership(result), *_other_obstacles(result)]
    if result.severity == "inconclusive" or result.confounding.confounded:
        return finding.of_membership(result)
    qualifications = [*stronger_attacker.label(result), *finding.limits(result)]
    if result.best is not None:
        return [_identified(result, result.best), *qualifications]
    if not (result.leaks or result.recites) and result.bound is not None:
        return [_not_detected(result, result.bound), *qualifications]
    return finding.of_membership(result)


def _members(result: AuditResult) -> str:
    noun = "persons in training" if result.units.are_persons else "training records"
    return f"the {result.members:,} {noun} (the members)"


def _identified(result: AuditResult, best: JudgedRun) -> str:
    attack = best.evidence.attack
    return (
        f"With {best.finding.spent}, an attacker identified at least {attack.found:,} of "
        f"{_members(result)}, or {attack.share:.1%}. It wrongly flagged {attack.false:,} of "
        f"{attack.non_members:,} non-members, with the false-positive rate held to "
        f"{rate(attack.aim)}."
    )


def _not_detected(result: AuditResult, bound: UpperBound) -> str:
    return (
        f"With {result.verdict.shown.finding.spent}, no method told {_members(result)} from other "
        f"{result.units.noun} better than guessing. {finding.no_proof_of_privacy(result)} "
        f"{finding.these_methods(result)} could still identify up to {up(bound.share)} of members, "
        f"at a false-positive rate of {rate(bound.aim)}."
    )


def _other_obstacles(result: AuditResult) -> list[str]:
    """What else stands in the way of an inconclusive audit, whose first sentence has one cause."""
    first_sentence = finding.of_membership(result)[0]
    obstacles = []
    if result.confounding.confounded:
        obstacles.append(finding.difference_of_files(result))
    if result.verdict.is_partial:
        obstacles.append(f"{finding.records_scored(result)}.")
    return [text for text in obstacles if text.removesuffix(".") not in first_sentence]


def _worst_group(result: AuditResult) -> list[str]:
    if result.leaks is None:
        return []
    sentences = [finding.UNNAMED_GROUP] if result.unnamed_group_is_worst else []
    worst = result.worst_group
    if worst is None or worst.best is None:
        # With a low figure overall, the reader needs to know how much a group could still leak.
        if result.severity != "high":
            sentences += finding.worst_named_group(result)
        return sentences
    if result.stands_out(worst):
        attack, control = worst.best.attack, worst.best.control
        named = "named " if result.unnamed_group_is_worst else ""
        title = re.sub("^the group ", "the one ", result.title_of(worst))
        without_model = "" if control is None else f", against {control.found:,} without the model"
        sentences.append(
            f"The most exposed {named}group is {title}: {attack.found:,} of its "
            f"{attack.members:,} members ({attack.share:.1%}) were identified{without_model}, "
            "by comparing them with its own non-members."
        )
    return sentences


def _monitor(result: AuditResult) -> str:
    run = result.verdict.shown.finding.run
    if run.exposure is None:
        return "Whether a monitor would notice was not observed."
    monitor = "The service's monitor"
    if not result.setup.is_live:
        monitor = "leakgauge's monitor, which ran for this audit only,"
    if not run.exposure.alarms:
        silence = "raised no alarm" if run.exposure.rules else "had no alarm rule on"
        first = f"{monitor} {silence}."
    else:
        first = f"{monitor} raised an alarm at query {first_alarm(run):,}."
    return " ".join([first, *monitor_test.qualifications(result)])


def _notes(result: AuditResult) -> list[str]:
    """The warnings that fall short of a doubt, which the page has further down."""
    notes = [remark.text for remark in result.remarks if not remark.is_doubt]
    if result.severity == "high":
        return notes  # no understatement could make it worse
    return [*notes, *caveats.understatements(result)]


def _next_step(result: AuditResult) -> str:
    steps = advice.first_steps(result)
    return f"Next: {' '.join(steps)}" if steps else ""
