"""Puts the officer's summary together, so that it fits a phone's first screen and one sheet."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.officer import caveats, decision, identity, leakage
from leakgauge.remedies.officer.account import Account
from leakgauge.reports.brief import FIRST_SCREEN_CHARACTERS, Brief, shortened
from leakgauge.reports.coverage import Coverage, Extent, edpb_coverage

_FILE_LISTS_VALUES = "Anyone with the new model's file can read values that only a few people have."
_TERMS = (
    "A model leaks if its answers show who was in its training data. Severity is low, moderate or "
    "high, and follows the most exposed group."
)


def brief_of(result: BeforeAndAfter, account: Account, out: Path) -> Brief:
    """Gives the summary of the work whose files are in `out`."""
    finding, *further_findings = leakage.findings(result)
    cautions = list(_cautions(result, account))
    brief = Brief(
        heading="Retraining a model to leak less",
        subject=shortened(result.setup.source.name),
        verdict=leakage.verdict(result),
        tone=decision.tone(result, account),
        gate=decision.gate(result, account),
        how_bad=finding,
        caution=cautions[0] if cautions else "",
        who=leakage.who(result),
        first_step=decision.first_step(result, account),
        facts=_facts(result),
        not_tested=" ".join(_not_tested(result, account)),
        coverage=_coverage(result),
        terms=_TERMS,
        identity=identity.hashes(result, out),
    )
    both_findings = replace(brief, how_bad=" ".join([finding, *further_findings]))
    if first_screen_length(both_findings) <= FIRST_SCREEN_CHARACTERS:
        brief, further_findings = both_findings, []
    sections = {
        "Keep in mind": [*further_findings, *cautions[1:], *leakage.not_ruled_out(result)],
        "What was changed" if result.after else "Why there is no new model": account.changes,
        "What it cost": account.costs,
        "Further steps": list(decision.further_steps(result, account)),
    }
    paragraphs = {title: [" ".join(each)] for title, each in sections.items() if each}
    return replace(brief, sections=paragraphs)


def first_screen_length(brief: Brief) -> int:
    reason = brief.gate.reason if brief.gate else ""
    parts = [brief.verdict, reason, brief.how_bad, brief.caution, brief.who, brief.first_step]
    return sum(map(len, parts))


def _cautions(result: BeforeAndAfter, account: Account) -> Iterator[str]:
    """Gives all that qualifies the verdict, with the gravest first."""
    yield from caveats.grave(result)
    if account.file_lists_values:
        yield _FILE_LISTS_VALUES
    yield from account.caveats
    yield from caveats.others(result)


def _facts(result: BeforeAndAfter) -> dict[str, str]:
    figures = result.latest.figures
    noun = "records" if figures.unit == "records" else "people"
    facts = result.about.facts()
    facts["Tested on"] = f"{figures.members:,} {noun} in training, {figures.non_members:,} not"
    if finished := figures.provenance.get("finished"):
        facts["Date"] = str(finished)[:10]
    return facts


def _not_tested(result: BeforeAndAfter, account: Account) -> Iterator[str]:
    yield from account.not_tested
    yield "Stronger attacks, and those that read the model's file, may find more."


def _coverage(result: BeforeAndAfter) -> list[Coverage]:
    latest = result.latest
    membership: Extent = "partly tested" if leakage.is_unsure(latest) else "tested"
    return edpb_coverage(membership, "tested" if latest.recitation else "not tested")
