"""An audit's page, and its text for the terminal."""

import textwrap
from pathlib import Path

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.severity import RULE
from leakgauge.audits.write.audit_report import AuditReport
from leakgauge.audits.write.document import document
from leakgauge.audits.write.page import advice, caveats, finding
from leakgauge.audits.write.page.pictures import pictures
from leakgauge.audits.write.page.summary import summary_of
from leakgauge.audits.write.page.tables import research_blocks, terminal_table
from leakgauge.reports.page import Template, write_report


def write_audit(result: AuditResult, out: Path) -> AuditReport:
    outcome, group = finding.outcome(result), finding.worst_group(result)
    warnings, severity = finding.warnings(result), result.severity
    policy = finding.tested_policy(result)
    weakness = finding.weakness(result)
    headline = [*outcome, *weakness, *group, *policy, *warnings]
    sections = {"What to do next": advice.next_steps(result), **caveats.sections(result)}
    first_page = {
        "model": result.model,
        "policy": result.policy or finding.full_policy(result),
        "date": result.provenance["finished"][:10],
        "severity": severity,
        "rule": RULE,
        "terms": finding.terms(result),
        "weakness": weakness,
        "outcome": outcome,
        "group": group,
        "warnings": warnings,
        "pictures": pictures(result),
        "sections": sections,
    }
    summary = [f"Severity: {severity}.", *weakness, *outcome, *group, *policy, *warnings]
    text = _terminal_text(result, summary, sections)
    figures, title = (
        {"summary": sections, **document(result)},
        f"Membership audit of {result.model}",
    )
    layout = Template(__name__, "audit.html.jinja", first_page)
    blocks = research_blocks(result)
    written = write_report(
        out, title, headline, blocks, figures, text, template=layout, summary=summary_of(result)
    )
    return AuditReport.of(written)


def _terminal_text(result: AuditResult, summary: list[str], sections: dict[str, list[str]]) -> str:
    """The table of runs, and then the page's words as paragraphs."""
    paragraphs = [*summary]
    for heading, sentences in sections.items():
        lead = heading if heading.endswith("?") else f"{heading}:"
        paragraphs.append(" ".join([lead, *sentences]))
    table = terminal_table(result)
    wrapped = (textwrap.fill(paragraph, 96, break_on_hyphens=False) for paragraph in paragraphs)
    return "\n\n".join([f"{table.caption}\n{table.as_text()}", *wrapped])
