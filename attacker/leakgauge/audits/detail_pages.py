"""An audit's page after its first, and the text for the terminal."""

import textwrap
from pathlib import Path

from leakgauge.audits import first_page
from leakgauge.audits.groups import SMALLEST_GROUP, Group
from leakgauge.audits.result import AuditResult
from leakgauge.common.quantities import percent
from leakgauge.reports.api import plots_of
from leakgauge.reports.page import Block, Listing, Report, Summary, write_report
from leakgauge.reports.tables import Table, brief_table, count, full_tables, with_interval

_share, _auc = with_interval(".1%"), with_interval(".3f")


def write_audit(result: AuditResult, out: Path) -> Report:
    findings = [run.finding for run in result.verdict.runs]
    headline, sections = first_page.finding(result), first_page.sections(result)
    notes = [f"{finding.name}: {note}" for finding in findings for note in finding.notes]
    drawn = plots_of(findings)
    blocks: list[Block] = [Summary(sections), *drawn[:1], *_meaning(result), _checks(result)]
    blocks += [_groups(by, groups, result) for by, groups in result.groups.items() if groups]
    blocks += [*full_tables(findings), *([Listing("Notes", notes)] if notes else []), *drawn[1:]]
    blocks.append(Listing("Provenance", [f"{k}: {v}" for k, v in result.provenance.items()]))
    plain = [*headline, *(f"{title} {' '.join(said)}" for title, said in _punctuated(sections))]
    text = "\n\n".join([brief_table(findings).as_text(), *(textwrap.fill(p, 96) for p in plain)])
    figures = {"summary": sections, **result.document()}
    return write_report(out, f"Membership audit of {result.model}", headline, blocks, figures, text)


def _punctuated(sections: dict[str, list[str]]) -> list[tuple[str, list[str]]]:
    return [(title + ":" * (not title.endswith("?")), said) for title, said in sections.items()]


def _meaning(result: AuditResult) -> list[Block]:
    if result.leaks is None:
        return []
    run = result.verdict.shown
    precision = Table(
        "How often an accusation would be right",
        f"For the run {run.finding.name}. The fewer real members there are among the people "
        "tested, the more of those flagged are flagged wrongly. Rely on each range's lower end.",
        ["Members among those tested", "Precision"],
        [[percent(prior), _share(measured)] for prior, measured in result.precisions.items()],
    )
    epsilon = (
        f"The rates of {run.finding.name} imply ε ≥ {int(100 * run.epsilon) / 100:.2f}, at δ = 0. "
        "This is an estimate from one model, which treats records as independent trials. A small "
        "value proves no privacy."
    )
    return [precision, Listing("Empirical ε", [epsilon])]


def _checks(result: AuditResult) -> Table:
    accuracy, confounding = result.accuracy, result.confounding
    return Table(
        "Checks",
        f"Accuracy is from a sample. The checks took {accuracy.queries:,} queries, which no run's "
        "cost includes. "
        "An AUC near 0.5 with no model means that no difference between the files was found.",
        ["Check", "Result"],
        [
            ["Accuracy on members", f"{accuracy.members:.1%}"],
            ["Accuracy on non-members", f"{accuracy.non_members:.1%}"],
            ["Accuracy of naming the commonest class", f"{accuracy.commonest_class:.1%}"],
            ["A better order of classes", "none found"],
            ["The same answer when asked again", "yes" if accuracy.is_repeatable else "no"],
            *_direct_call(result),
            ["Non-members that copy a member", count(result.shared)],
            ["AUC with no model", _auc(confounding.auc)],
        ],
    )


def _direct_call(result: AuditResult) -> list[list[str]]:
    if (direct := result.direct) is None:
        return []
    said = f"the same on {len(direct.sample):,} records"
    return [
        ["The service's answers, and the model's when called directly", said],
        *([f"Unlike pandas, the column {n!r} is read", why] for n, why in direct.explained.items()),
    ]


def _groups(by: str, groups: list[Group], result: AuditResult) -> Table:
    name, verdict = result.plan.settings.by if by == "column" else by, result.verdict
    flags = (
        "No flag counts"
        if verdict.shown.overshot
        else f"Flags are those of {verdict.shown.finding.name}"
    )
    caution = "The audit is inconclusive, and so is this table. " * (result.leaks is None)
    return Table(
        f"Leakage by {name}",
        f"{caution}{flags}, and AUC is that of {verdict.widest.finding.name}. Groups are pooled "
        f"until no figure, nor a difference of figures, is about fewer than {SMALLEST_GROUP} "
        "records. Each 95% interval is for its own line.",
        [name or "", "Members", "Flagged", "Share", "Non-members", "Wrongly flagged", "AUC"],
        [
            [
                group.name,
                count(group.members),
                count(group.identified),
                _share(group.share_identified),
                count(group.non_members),
                count(group.wrongly_flagged),
                _auc(group.auc),
            ]
            for group in groups
        ],
    )
