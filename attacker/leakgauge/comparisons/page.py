"""The page of `compare`, its text, and the summary that the command prints."""

from collections.abc import Callable, Sequence
from pathlib import Path

from leakgauge.audits.write.page import guarantee
from leakgauge.comparisons import wording
from leakgauge.comparisons.brief import brief_of
from leakgauge.comparisons.brief.trend import opening
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.comparison_report import ComparisonReport
from leakgauge.comparisons.figure_change import TOO_FEW, FigureChange
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.reports.blocks import Block, Listing, Prose
from leakgauge.reports.page import write_report
from leakgauge.reports.report import as_summary, wrapped
from leakgauge.reports.tables import ABSENT, Table, count

# How many of the figures that got worse are spelt out, besides the main ones.
_MOST_ON_PAGE = 5
_MOST_IN_SUMMARY = 2
_CHANCE = (
    "“Chance” is the luck of which records were tested. Two trainings by one recipe can differ by "
    "more than that, most of all on few records."
)


def write_page(series: AuditSeries, out: Path) -> ComparisonReport:
    """Writes the page and report.json. The caller holds the lock on `out`."""
    gate = [gate_verdict(series)] if series.has_gate else []
    findings, tables = [], []
    for comparison in series.comparisons:
        findings += _findings(comparison, wording.sentence, _MOST_ON_PAGE)
        suffix = f": {comparison.after.name} against {comparison.before.name}"
        tables += wording.tables(comparison, suffix)
    pairings = dict.fromkeys(map(wording.pairing, series.comparisons))
    blocks: list[Block] = [
        Prose("Caveats of the latest audit", _caveats_of(series.latest)),
        _overview(series.audits),
        *tables,
        Listing("Notes", [*pairings, _CHANCE]),
    ]
    text = [
        *map(wrapped, [opening(series), *gate]),
        *(table.as_text() for table in tables),
        *map(wrapped, findings),
    ]
    written = write_report(
        out,
        "Audits compared",
        [*gate, *findings],
        blocks,
        series.document(),
        "\n\n".join(text),
        brief=brief_of(series),
        summary=_summary(series),
    )
    return ComparisonReport(
        page=written.page,
        figures=written.figures,
        text=written.text,
        summary=written.summary,
        severity=series.audits[-1].figures.severity,
        leakage_rose=series.leakage_rose,
        passed=None if series.gate_failures is None else not series.gate_failures,
        gate_failures=list(series.gate_failures or ()),
        rises=list(series.rises),
        cautions=[caution for pair in series.comparisons for caution in wording.cautions(pair)],
    )


def gate_verdict(series: AuditSeries) -> str:
    """Says whether the gate passed, and what a pass leaves open."""
    if obstacle := series.obstacle:
        return f"The release gate cannot be judged: {obstacle.reason}. {obstacle.remedy}"
    if series.rises:
        return "The release gate failed: leakage rose by more than chance."
    if weak := [audit for audit in series.audits[1:] if audit.is_accepted_as_weak]:
        sentences = ["The release gate passed on a weak audit, which --accept-weak accepted."]
        sentences += [_may_miss_a_rise(audit) for audit in weak]
    else:
        sentences = ["The release gate passed."]
    return " ".join([*sentences, *_left_open(series)])


def _may_miss_a_rise(audit: StoredAudit) -> str:
    return f"{audit.name} may miss a rise. {' '.join(audit.weaknesses)}"


def _left_open(series: AuditSeries) -> list[str]:
    """Names the largest rise that too few records leave possible, if there is one."""
    unsure = [
        change
        for comparison in series.comparisons
        for change in comparison.leakage
        if change.direction == TOO_FEW
    ]
    if not unsure:
        return []
    loosest = max(unsure, key=lambda change: change.change.high or 0)
    return [
        f"For {len(unsure):,} of the figures of leakage there are {TOO_FEW}. The change in "
        f"{wording.title(loosest)} is {wording.with_range(loosest.measure, loosest.change)}."
    ]


def _findings(
    comparison: Comparison, describe: Callable[[FigureChange], str], most: int
) -> list[str]:
    """Gives a paragraph on the main figures and the `most` others that got worse, with cautions."""
    main = [comparison.share, *comparison.recitation, comparison.accuracy[0]]
    rises = sorted(comparison.rises, key=lambda change: change.size, reverse=True)
    losses = [change for change in comparison.accuracy if change.is_loss]
    worse = [change for change in [*rises, *losses] if change not in main]
    sentences = [describe(change) for change in [*main, *worse[:most]]]
    if rest := worse[most:]:
        sentences.append(f"Other figures that got worse are in the page's tables ({len(rest)}).")
    for audit in comparison.audits:
        sentences += wording.unnamed_group(audit)
    if comparison.is_out_of_order:
        sentences.append(f"Check the order, since {comparison.after.name} is the older audit.")
    return [
        *wording.hidden_rises(comparison),  # first, or a fall in the figures would reassure
        f"From {comparison.before.name} to {comparison.after.name}: {' '.join(sentences)}",
        *wording.differences(comparison),
    ]


def _summary(series: AuditSeries) -> str:
    """Gives the short text that the command prints. It has no tables, but every caveat."""
    statements = [opening(series)]
    if series.has_gate:
        statements.append(gate_verdict(series))
    for comparison in series.comparisons:
        statements += _findings(comparison, wording.brief_sentence, _MOST_IN_SUMMARY)
    has_passed = series.gate_failures == []
    if not has_passed:  # the verdict on a pass has these already
        statements += [_may_miss_a_rise(a) for a in series.audits[1:] if a.is_accepted_as_weak]
        if not series.rises:
            statements += _left_open(series)
    return as_summary([*statements, *_state_of(series.audits[-1])])


def _state_of(audit: StoredAudit) -> list[str]:
    """Says how the last model stands, since one that leaks no more can still leak badly."""
    figures = audit.figures
    remains = wording.what_remains(audit)
    if figures.severity is not None:
        remains.insert(0, f"The severity of {audit.name} is “{figures.severity}”.")
    statements = [" ".join(remains)]
    if figures.share_scored < 1:
        statements.append(f"{audit.name} did not score every record, so its model may leak more.")
    if figures.doubts:
        statements.append(f"Leakage may be understated. {' '.join(figures.doubts)}")
    return [*statements, *guarantee.sentences(audit.guarantee)]


def _caveats_of(audit: StoredAudit) -> list[str]:
    """Gives the engineer the causes of what the officer's summary says of an audit."""
    return [*audit.figures.doubts, *audit.weaknesses, *guarantee.sentences(audit.guarantee)]


def _overview(audits: Sequence[StoredAudit]) -> Table:
    rows = []
    for audit in audits:
        figures = audit.figures
        rows.append(
            [
                audit.name,
                audit.model_name or ABSENT,
                audit.date or ABSENT,
                count(figures.members),
                count(figures.non_members),
                figures.policy or ABSENT,
                figures.severity or ABSENT,
            ]
        )
    header = ["Audit", "Model", "Date", "Members", "Non-members", "Policy", "Severity"]
    return Table("The audits", "Oldest first.", header, rows, labels=2)
