"""leakgauge.compare."""

import textwrap
from collections.abc import Callable, Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path

from leakgauge.audits.write.page import guarantee
from leakgauge.common.entry_points import entry_point
from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison_report import ComparisonReport
from leakgauge.comparisons.obstacles import Obstacle, obstacles
from leakgauge.comparisons.steps import TOO_FEW, Change, Step
from leakgauge.comparisons.stored import FIGURES_FILE, PAGE_FILE, StoredAudit
from leakgauge.reports.page import Block, Listing, sole_writer, write_report
from leakgauge.reports.report import Inconclusive, Report, as_summary
from leakgauge.reports.tables import ABSENT, Table, count
from leakgauge_models.common import LeakgaugeError

MAX_AUDITS = 50
_MOST_IN_HEADLINE = 5  # figures that are worse, besides the main two
_CHANCE = (
    "“Chance” is the luck of which records were tested. Two trainings by one recipe can differ by "
    "more than that, most of all on few records."
)


@entry_point
def compare(
    reports: Sequence[Path | str | Report], *, out: Path | str, fail_on_rise: bool = False
) -> ComparisonReport:
    """Compares each audit with the one before it, and writes and returns the report.

    Args:
        reports: Audits, oldest first: their folders, their report.json files, or what `audit` gave.
        out: The folder to write.
        fail_on_rise: Fail the release gate if leakage rose by more than chance, in any group too.
    """
    if isinstance(reports, PathLike | str | Report) or not 2 <= len(reports) <= MAX_AUDITS:
        raise LeakgaugeError(f"Give from 2 to {MAX_AUDITS} audits, oldest first.")
    paths = [each.page if isinstance(each, Report) else Path(each).expanduser() for each in reports]
    audits = [*map(StoredAudit.read, paths, _names(paths))]
    steps = [Step(*pair, len(audits) - 1) for pair in pairwise(audits)]
    failures = [wording.sentence(each) for step in steps for each in step.rises]
    undecided = None if failures else next((o for s in steps for o in obstacles(s)), None)
    gate = [_gate(steps, failures, undecided)] if fail_on_rise else []
    findings = [paragraph for step in steps for paragraph in _headline(step, wording.sentence)]
    tables = [
        table
        for step in steps
        for table in wording.tables(step, f": {step.after.name} against {step.before.name}")
    ]
    notes = [*dict.fromkeys(map(wording.pairing, steps)), _CHANCE]
    blocks: list[Block] = [_overview(audits), *tables, Listing("Notes", notes)]
    figures: dict[str, object] = {
        "audits": [{"name": each.name, "provenance": each.figures.provenance} for each in audits],
        "steps": [document(step) for step in steps],
        "leakage_rose": None if undecided else bool(failures),
        "gate_failures": None,
    }
    if fail_on_rise:
        figures["gate_failures"] = [f"not judged: {undecided.reason}"] if undecided else failures
    printed = [textwrap.fill(each, 96) for each in gate]
    printed += [each.as_text() for each in tables]
    printed += [textwrap.fill(each, 96) for each in findings]
    headline, text = [*gate, *findings], "\n\n".join(printed)
    summary = _summary(steps, gate)
    with sole_writer(Path(out)):
        written = write_report(
            Path(out), "Audits compared", headline, blocks, figures, text, summary=summary
        )
    gate_failures = written.figures["gate_failures"]
    report = ComparisonReport(
        page=written.page,
        figures=written.figures,
        text=written.text,
        summary=written.summary,
        severity=audits[-1].figures.severity,
        leakage_rose=written.figures["leakage_rose"],
        passed=not gate_failures if fail_on_rise else None,
        gate_failures=list(gate_failures or ()),
        rises=failures,
        cautions=[caution for step in steps for caution in wording.cautions(step)],
    )
    if fail_on_rise and undecided:
        raise Inconclusive(gate[0], report)
    return report


def _summary(steps: Sequence[Step], gate: Sequence[str]) -> str:
    """The short text that the command prints: no tables, but every caveat."""
    last = steps[-1].after
    statements = list(gate)
    for step in steps:
        statements += _headline(step, wording.brief_sentence)
    remains = wording.what_remains(last)
    if last.figures.severity is not None:
        remains.insert(0, f"The severity of {last.name} is “{last.figures.severity}”.")
    statements.append(" ".join(remains))
    if _is_accepted(last) and not any(last.weaknesses[0] in text for text in gate):
        statements.append(f"{last.name} is a weak audit. {' '.join(last.weaknesses)}")
    if last.figures.share_scored < 1:
        statements.append(f"{last.name} did not score every record, so its model may leak more.")
    if last.figures.doubts:
        statements.append(f"Leakage may be understated. {' '.join(last.figures.doubts)}")
    statements += guarantee.sentences(last.guarantee)
    return as_summary(statements)


def document(step: Step) -> dict[str, object]:
    return {
        "before": step.before.name,
        "after": step.after.name,
        "paired": step.paired,
        "leakage": [each.document() for each in step.leakage],
        "accuracy": [each.document() for each in step.accuracy],
        "weakness_accepted": _is_accepted(step.after),
        "cautions": wording.cautions(step),
    }


def _gate(steps: Sequence[Step], failures: Sequence[str], undecided: Obstacle | None) -> str:
    if undecided:
        return f"The release gate cannot be judged: {undecided.reason}. {undecided.remedy}"
    if failures:
        return "The release gate failed: leakage rose by more than chance."
    sentences = ["The release gate passed."]
    if weak := [step.after for step in steps if _is_accepted(step.after)]:
        sentences = ["The release gate passed on a weak audit, which --accept-weak accepted."]
        sentences += [f"{each.name} may miss a rise. {' '.join(each.weaknesses)}" for each in weak]
    if unsure := [each for step in steps for each in step.leakage if each.direction == TOO_FEW]:
        loosest = max(unsure, key=lambda each: each.change.high or 0)
        sentences.append(
            f"For {len(unsure):,} of the figures of leakage there are {TOO_FEW}. The change in "
            f"{wording.title(loosest)} is {wording.with_range(loosest.measure, loosest.change)}."
        )
    return " ".join(sentences)


def _is_accepted(audit: StoredAudit) -> bool:
    return bool(audit.weaknesses) and audit.figures.weakness_accepted


def _headline(step: Step, describe: Callable[[Change], str]) -> list[str]:
    main = [step.leakage[0], step.accuracy[0]]
    rises = sorted(step.rises, key=lambda each: each.change.value or 0, reverse=True)
    falls = [each for each in step.accuracy if each.direction == "fell"]
    worse = [each for each in [*rises, *falls] if each not in main]
    sentences = [describe(each) for each in [*main, *worse[:_MOST_IN_HEADLINE]]]
    if rest := worse[_MOST_IN_HEADLINE:]:
        sentences.append(f"{len(rest)} more figures are worse, in the tables.")
    sentences += [*wording.unnamed_group(step.before), *wording.unnamed_group(step.after)]
    return [
        f"From {step.before.name} to {step.after.name}: {' '.join(sentences)}",
        *wording.cautions(step),
    ]


def _overview(audits: Sequence[StoredAudit]) -> Table:
    rows = [
        [
            each.name,
            str(each.figures.provenance.get("model", ABSENT)).partition(" (SHA")[0],
            str(each.figures.provenance.get("finished", ABSENT))[:10],
            *map(count, (each.figures.members, each.figures.non_members)),
            each.figures.policy or ABSENT,
            each.figures.severity or ABSENT,
        ]
        for each in audits
    ]
    header = ["Audit", "Model", "Date", "Members", "Non-members", "Policy", "Severity"]
    return Table("The audits", "Oldest first.", header, rows, labels=2)


def _names(paths: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart, since the page may be shared."""
    whole = [path.resolve() for path in paths]
    parts = [(p.parent if p.name in (FIGURES_FILE, PAGE_FILE) else p).parts for p in whole]
    for length in (1, 2, 3):
        if len(names := dict.fromkeys("/".join(each[-length:]) for each in parts)) == len(paths):
            return [*names]
    return [f"{each[-1]} ({number})" for number, each in enumerate(parts, start=1)]
