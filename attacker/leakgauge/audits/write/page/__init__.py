"""An audit's page, its text for the terminal, and the report that holds both."""

from pathlib import Path

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.severity import RULE, RULE_OF_RECITATION
from leakgauge.audits.write.audit_report import AuditReport
from leakgauge.audits.write.document import document
from leakgauge.audits.write.page import (
    access_levels,
    advice,
    caveats,
    finding,
    monitor_test,
    recipe,
)
from leakgauge.audits.write.page.brief import brief_of
from leakgauge.audits.write.page.pictures import pictures
from leakgauge.audits.write.page.summary import summary_of
from leakgauge.audits.write.page.tables import research_blocks, terminal_table
from leakgauge.reports.blocks import Block, Folded, Prose, Steps
from leakgauge.reports.page import write_report
from leakgauge.reports.report import wrapped

_NEXT_STEPS = "What to do next"


def write_audit(result: AuditResult, out: Path) -> AuditReport:
    """Writes index.html and report.json."""
    scope = recipe.scope(result)
    outcome = finding.outcome(result)
    weakness = finding.weakness(result)
    group = finding.worst_group(result)
    policy = finding.tested_policy(result)
    warnings = finding.warnings(result)
    steps = advice.next_steps(result)
    prose = {
        "Would you have noticed?": [monitor_test.noticed(result)],
        **access_levels.section(result),
        "A careful attacker": monitor_test.paragraphs(result),
        "The assumed attacker": caveats.attacker(result),
        "How sure is this?": caveats.uncertainty(result),
        "What was not tested": caveats.untested(result),
    }
    sections = {_NEXT_STEPS: steps, **prose}
    rule = f"{RULE} {RULE_OF_RECITATION}" if result.recitation else RULE
    blocks: list[Block] = [
        *pictures(result),
        Steps(_NEXT_STEPS, steps),
        *(Prose(heading, paragraphs) for heading, paragraphs in prose.items()),
        Prose("Terms", [finding.terms(result), rule]),
        Folded("Research tables", research_blocks(result)),
    ]
    headline = [*scope, *outcome, *weakness, *group, *policy, *warnings]
    severity = f"Severity: {result.severity}."
    verdict = [severity, *scope, *weakness, *outcome, *group, *policy, *warnings]
    written = write_report(
        out,
        title=f"Membership audit of {result.model}",
        headline=[*scope, *weakness, severity, *outcome, *group, *policy, *warnings],
        blocks=blocks,
        figures={"headline": headline, "summary": sections, **document(result)},
        text=_text(result, verdict, sections),
        brief=brief_of(result),
        summary=summary_of(result),
    )
    return AuditReport.of(written)


def _text(result: AuditResult, verdict: list[str], sections: dict[str, list[str]]) -> str:
    """The table of runs, and then the page's words as paragraphs."""
    paragraphs = list(verdict)
    for heading, sentences in sections.items():
        lead = heading if heading.endswith("?") else f"{heading}:"
        paragraphs.append(" ".join([lead, *sentences]))
    table = terminal_table(result)
    return "\n\n".join([f"{table.caption}\n{table.as_text()}", *map(wrapped, paragraphs)])
