"""Puts the officer's summary together, so that it fits a phone's first screen and one sheet."""

from dataclasses import replace
from pathlib import Path

from leakgauge.audits.write.page.brief.facts import LIMIT
from leakgauge.audits.write.page.numbers import rate
from leakgauge.common.names import shortened_for_summary
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.officer import caveats, decision, identity, leakage
from leakgauge.remedies.officer.account import Account
from leakgauge.reports.brief import ALSO_FOUND, FURTHER_CAUTIONS, Brief
from leakgauge.reports.coverage import Coverage, Extent, edpb_coverage

_NOT_TESTED = "Stronger attacks, and those on the model's file, were not tried."


def brief_of(result: BeforeAndAfter, account: Account, out: Path) -> Brief:
    """Gives the summary of the work whose files are in `out`."""
    finding, *further_findings = leakage.findings(result)
    cautions = caveats.gravest_first(result, account)
    brief = Brief(
        heading="Retraining a model to leak less",
        subject=shortened_for_summary(result.before.model_name or result.setup.source.name),
        verdict=leakage.verdict(result),
        tone=decision.tone(result, account),
        gate=decision.gate(result, account),
        how_bad=finding,
        caution=cautions[0] if cautions else "",
        who=leakage.who(result),
        first_step=decision.first_step(result, account),
        facts=_facts(result),
        not_tested=" ".join([*account.not_tested, _NOT_TESTED]),
        coverage=_coverage(result),
        identity=identity.hashes(result, out),
    )
    how_bad, further_findings = _extended(
        brief.how_bad, further_findings, brief.room_on_first_screen
    )
    brief = replace(brief, how_bad=how_bad)
    caution, further_cautions = _extended(brief.caution, cautions[1:], brief.room_on_first_screen)
    brief = replace(brief, caution=caution)

    paragraphs = {
        ALSO_FOUND: further_findings,
        FURTHER_CAUTIONS: further_cautions,
        "What was changed" if result.after else "Why there is no new model": account.changes,
        "What it cost": account.costs,
        "The old model": [decision.old_model(result)],
    }
    return _filled(
        brief, paragraphs, decision.further_steps(result, account), _terms(result, brief)
    )


def _extended(text: str, sentences: list[str], room: int) -> tuple[str, list[str]]:
    """Adds to the text as many of the first sentences as there is room for, and gives the rest."""
    longest, rest = len(text) + room, list(sentences)
    while rest and len(text) + 1 + len(rest[0]) <= longest:
        text += f" {rest.pop(0)}"
    return text, rest


def _filled(
    brief: Brief, paragraphs: dict[str, list[str]], steps: list[str], terms: list[str]
) -> Brief:
    """Adds the rest of the sheet. Where cautions fill it, the last steps and terms give way."""
    while True:
        filled = brief.with_sections(paragraphs | {"Further steps": steps})
        filled = replace(filled, terms=" ".join(terms))
        if filled.room_on_sheet >= 0 or not (steps or terms):
            return filled
        if len(steps) >= len(terms):
            steps = steps[:-1]
        else:
            terms = terms[:-1]


def _terms(result: BeforeAndAfter, brief: Brief) -> list[str]:
    terms = [
        "A model leaks if someone who holds a person's record can tell from its answers that the "
        "record trained it.",
        "Severity runs from “not detected” through low and moderate to high, and goes by the most "
        "exposed group. No grade shows that a model is private.",
    ]
    if aim := next((audit.detection.aim for audit in result.audits if audit.detection), None):
        terms.append(f"Guessing would pick out {rate(aim)}.")
    terms.append("To query a model is to send it a record and read its answer.")
    if brief.gate is not None:
        terms.append("The release gate checks the limits that were set beforehand.")
    if result.before.task.scores_classes:
        terms.append("A class is an outcome that the model predicts.")
    return terms


def _facts(result: BeforeAndAfter) -> dict[str, str]:
    latest = result.latest
    facts = result.about.facts()
    if latest.date is not None:
        facts["Date"] = latest.date
    members, others = latest.figures.members, latest.figures.non_members
    facts["Data"] = f"{members:,} {leakage.units(latest)} used in training, {others:,} not"
    gated = result.after.figures.brief if result.after else None  # the first audit has no gate
    if gated is not None and LIMIT in gated.facts:
        facts[LIMIT] = gated.facts[LIMIT]
    return facts


def _coverage(result: BeforeAndAfter) -> list[Coverage]:
    latest = result.latest
    if latest.figures.brief is not None:
        return latest.figures.brief.coverage
    is_partial = leakage.is_unsettled(latest) or latest.figures.recipe_audit is not None
    extent: Extent = "partly tested" if is_partial else "tested"
    return edpb_coverage(extent, extent if latest.recitation else "not tested")
