"""An audit's summary for a privacy officer, who is new to this field."""

from dataclasses import replace

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.write.page.brief import facts, first_screen, sheet
from leakgauge.audits.write.page.brief.cautions import cautions_of
from leakgauge.audits.write.page.brief.identity import identity_of
from leakgauge.common.names import shortened_for_summary
from leakgauge.reports.brief import Brief

_SHORTEST_NAME = 20


def brief_of(result: AuditResult) -> Brief:
    """Words the result. The gravest cautions are on the first screen, and the others follow it."""
    heading = "Membership audit"
    if result.setup.deployed is not None:
        heading += " of a way of training"
    brief = Brief(
        heading=heading,
        subject=shortened_for_summary(result.model),
        verdict=first_screen.verdict(result),
        tone=first_screen.tone(result),
        gate=first_screen.gate(result),
        how_bad=first_screen.how_bad(result),
        who=first_screen.who(result, shortened_for_summary),
        first_step=first_screen.first_step(result),
        facts=facts.facts(result),
        not_tested=sheet.not_tested(result),
        coverage=facts.coverage(result),
        terms=sheet.terms(result),
        identity=identity_of(result),
    )
    cautions = cautions_of(result)
    if cautions and len(cautions[0]) > brief.room_on_first_screen:
        brief = replace(brief, who=first_screen.who(result, _cut_hard))
    caution, further = _divided(cautions, brief.room_on_first_screen)
    sections = sheet.sections(result, further, brief.room_on_sheet)
    return replace(brief, caution=caution, sections=sections)


def _cut_hard(name: str) -> str:
    """Keeps only the start of a long name, so that the gravest caution has room."""
    return name if len(name) <= _SHORTEST_NAME else f"{name[: _SHORTEST_NAME - 1]}…"


def _divided(cautions: list[str], room: int) -> tuple[str, list[str]]:
    """Gives the text of as many cautions as fit, and of one at least, and then the others."""
    for count in range(len(cautions), 0, -1):
        shown, further = cautions[:count], cautions[count:]
        if further:
            shown.append("More cautions follow.")
        if len(text := " ".join(shown)) <= room:
            return text, further
    return "".join(cautions[:1]), cautions[1:]
