"""An audit's summary for a privacy officer, who is new to this field."""

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.write.brief import facts, first_screen, sheet
from leakgauge.audits.write.brief.cautions import cautions_of
from leakgauge.audits.write.brief.identity import identity_of
from leakgauge.reports.brief import Brief, shortened


def brief_of(result: AuditResult) -> Brief:
    """Words the result. The gravest caution is on the first screen, and the others follow it."""
    cautions = cautions_of(result)
    not_tested, terms = sheet.not_tested(result), sheet.terms(result)
    heading = "Membership audit"
    if result.setup.deployed is not None:
        heading += " of a way of training"
    return Brief(
        heading=heading,
        subject=shortened(result.model),
        verdict=first_screen.verdict(result),
        tone=first_screen.tone(result),
        gate=first_screen.gate(result),
        how_bad=first_screen.how_bad(result),
        caution=cautions[0] if cautions else "",
        who=first_screen.who(result),
        first_step=first_screen.first_step(result),
        facts=facts.facts(result),
        sections=sheet.sections(result, cautions[1:], taken=len(not_tested) + len(terms)),
        not_tested=not_tested,
        coverage=facts.coverage(result),
        terms=terms,
        identity=identity_of(result),
    )
