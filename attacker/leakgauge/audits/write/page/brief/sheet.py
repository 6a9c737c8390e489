"""The rest of the officer's sheet: what the finding means, what to do, and what was assumed."""

from typing import NamedTuple

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.severity import deciding_evidence
from leakgauge.audits.write.page import monitor_test
from leakgauge.audits.write.page.brief import first_screen
from leakgauge.audits.write.page.brief.words import (
    NO_GROUPS,
    breaks_its_claim,
    gives_out_items,
    is_unsettled,
)
from leakgauge.audits.write.page.numbers import span
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports.brief import FURTHER_CAUTIONS


class _Sentence(NamedTuple):
    text: str
    is_optional: bool = False  # it gives way where many cautions fill the sheet


def sections(result: AuditResult, cautions: list[str], room: int) -> dict[str, list[str]]:
    """Gives a paragraph for each heading. Together they fit in `room` characters."""
    drafts = {
        FURTHER_CAUTIONS: [_Sentence(text) for text in cautions],
        "What this means for people": _meaning(result),
        "Further steps": _steps(result),
        "What the severity means": _severity(result),
        "Would the owner have noticed?": _noticed(result),
        "What was assumed of the attacker": _attacker(result),
    }
    drafts = {heading: sentences for heading, sentences in drafts.items() if sentences}
    excess = _length(drafts) - room
    for sentences in reversed(drafts.values()):
        for sentence in sentences[::-1]:
            if excess > 0 and sentence.is_optional:
                sentences.remove(sentence)
                excess -= len(sentence.text) + 1
    return {
        heading: [" ".join(sentence.text for sentence in sentences)]
        for heading, sentences in drafts.items()
        if sentences
    }


def _length(drafts: dict[str, list[_Sentence]]) -> int:
    return sum(
        len(heading) + sum(len(sentence.text) + 1 for sentence in sentences)
        for heading, sentences in drafts.items()
    )


def _optional(text: str) -> _Sentence:
    return _Sentence(text, is_optional=True)


def _meaning(result: AuditResult) -> list[_Sentence]:
    sentences = []
    learn = "who holds a person's record could learn that it was used to train the model."
    if result.recites:
        sentences += [
            _Sentence("Someone who can query the model may get to read other people's text."),
            _Sentence(first_screen.of_membership(result)),
        ]
    elif result.leaks:
        sentences.append(_Sentence(f"Someone {learn}"))
    else:
        sentences.append(_Sentence(f"The risk is that someone {learn}"))
    # The facts above have the owner's words too, so these can give way.
    if reveals := result.setup.options.about.membership_reveals:
        ending = "" if reveals[-1] in ".!?。" else "."
        sentences.append(_optional(f"The owner says what this reveals: “{reveals}”{ending}"))
    else:
        sentences.append(
            _optional("Ask the owner what that reveals about a person, as the harm depends on it.")
        )
    recitation = result.recitation
    if recitation is not None and recitation.is_tested and not (result.recites or result.doubts):
        sentences.append(_optional("These tests did not show that it repeats its training text."))
    return sentences


def _steps(result: AuditResult) -> list[_Sentence]:
    steps = []
    if gives_out_items(result):
        steps.append(_Sentence("Have the model retrained without personal details, and audited."))
    elif result.recites or (result.leaks and result.severity != "low"):
        steps.append(_Sentence("Have the model retrained to memorise less, and audited again."))
    elif is_unsettled(result):
        steps.append(_Sentence("The engineer's part, after this sheet, says what to mend."))
        steps.append(_optional("Until a new audit, treat the model as one that leaks."))
    elif result.leaks:
        steps.append(_Sentence("Ask the engineer what it would cost to retrain it to leak less."))
    else:
        steps.append(_Sentence("Give access only to those who need the model."))
    if (result.leaks or result.recites) and result.severity != "low" and is_unsettled(result):
        steps.append(_optional("That audit should be free of the shortcomings named above."))
    if result.severity == "high":
        steps.append(_optional("If it has been in use, assess whether data was already disclosed."))
    if breaks_its_claim(result):
        steps.append(_optional("Have the claim of differential privacy withdrawn."))
    if result.leaks and result.unnamed_group_is_worst:
        steps.append(_optional("The engineer can tell you in private which group is exposed."))
    if result.leaks or result.recites:
        steps.append(_optional("Limiting the number of queries only slows an attacker."))
    steps.append(
        _optional("You can share this page, but keep the audit's other files confidential.")
    )
    return steps


def _severity(result: AuditResult) -> list[_Sentence]:
    return [_Sentence(_grade(result)), *_range(result)]


def _grade(result: AuditResult) -> str:
    """Says what the word means. The judge's `RULE` has the exact terms."""
    share = "picked out or repeated" if result.recites else "picked out"
    if result.severity == "high" and gives_out_items(result):
        return "High is the worst grade. One personal detail that comes out is enough for it."
    if result.severity == "high":
        return (
            f"High is the worst grade: overall or in some group, the share {share} is at least 10 "
            "percentage points above guessing."
        )
    if result.severity == "moderate" and result.recites:
        return (
            "Moderate lies between low and high. Any repeating of training text is at least that."
        )
    if result.severity == "moderate":
        return (
            "Moderate lies between low and high: 2 to 10 percentage points more are picked out "
            "than by guessing, or an attacker tells which of two was in training at least 60% of "
            "the time."
        )
    if result.severity == "low":
        return (
            "Low is the mildest grade of a real leak, below moderate and high. It is no all-clear."
        )
    if result.severity == "not detected":
        return (
            "Not detected means that these attacks did no better than guessing. Stronger ones "
            "might."
        )
    return "Inconclusive means that no grade can be given. The true one could be high."


def _range(result: AuditResult) -> list[_Sentence]:
    """Says how sure the share is that the severity goes by."""
    evidence = deciding_evidence(result)
    if evidence is None or result.recites:
        return []
    measured = f"the {evidence.share:.1%} measured"
    if evidence.control is not None:
        measured = f"the {evidence.share:.1%} that the model adds"
    is_of_a_group = result.best is None or evidence is not result.best.evidence
    if is_of_a_group:
        measured += " in one group"
    established = f"Chance cannot explain the leak, and the grade goes by {measured}."
    share = span(evidence.measured)
    if evidence.control is not None:
        return [_Sentence(f"{established} With 95% confidence, it adds {share}.")]
    if not is_of_a_group:
        return [_Sentence(f"{established} With 95% confidence, this attack picks out {share}.")]
    attack = evidence.attack
    size = (
        f"In that group, this attack wrongly picked {attack.false:,} of {attack.non_members:,} "
        f"others, and with 95% confidence it picks out {share} of those in training."
    )
    return [_Sentence(f"{established} {size}")]


def _noticed(result: AuditResult) -> list[_Sentence]:
    run = result.verdict.shown.finding.run
    if run.exposure is None:
        return [_Sentence("That was not tested. Ask whether anyone watches the queries.")]
    if result.setup.is_live:
        monitor = "The service's monitor"
    else:
        monitor = "A monitor set up only for this audit"
    if first_alarm(run) is None:
        sentences = [_Sentence(f"No. {monitor} raised no alarm.")]
    elif monitor_test.got_through(result):
        sentences = [
            _Sentence(f"Not always. {monitor} saw an obvious attack, and missed a careful one.")
        ]
    else:
        sentences = [
            _Sentence(f"Perhaps. {monitor} saw the test attack, but a careful one may avoid it.")
        ]
    if not result.setup.is_live:
        sentences.append(_optional("The real service may have no monitor."))
    return sentences


def _attacker(result: AuditResult) -> list[_Sentence]:
    sentences = [_Sentence("They hold a person's exact record, and can query the model.")]
    if result.recites:
        sentences.append(_optional("To get text out, they need only the words before it."))
    if result.setup.references.trainer is not None:
        sentences.append(_optional("They have similar data, and practise on models of their own."))
    if result.setup.base is not None:
        sentences.append(_optional("They have the model from which this one was adapted."))
    groups_best = result.worst_group.best if result.worst_group else None
    found = [groups_best, result.best.evidence if result.best else None]
    if any(evidence is not None and evidence.is_calibrated for evidence in found):
        sentences.append(_Sentence("The best of them already knew most of the training data."))
    return sentences


def not_tested(result: AuditResult) -> str:
    sentences = [
        "Attackers who hold the model's file, or know only some facts about a person, were not "
        "simulated.",
        "Only the records counted under “Data” were tested.",
    ]
    if count := result.setup.records.validation_rows_left_out:
        sentences.append(f"Another {count:,}, which served to tune the model, were left out.")
    if result.recitation is None or not result.recitation.is_tested:
        sentences.append("Nobody tried to recover the data itself.")
    elif result.recitation.patterns:
        sentences.append("Other prompts, or other kinds of personal detail, may bring out more.")
    else:
        sentences.append(
            "Other prompts were not tried, and names and postal addresses were not sought."
        )
    if result.setup.options.by is None:
        sentences.append(NO_GROUPS)
    return " ".join(sentences)


def terms(result: AuditResult) -> str:
    text = (
        "To query a model is to send it a record and read its answer. To pick someone out is to "
        "tell that they were in the training data."
    )
    if result.service.spec.task.scores_classes:
        text += " A class is an outcome that it predicts."
    if result.decision is not None:
        text += " A release gate is a limit on leaks, set beforehand."
    return text
