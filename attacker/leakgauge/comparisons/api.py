"""leakgauge.compare."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path

from leakgauge.audits.gate import Inconclusive
from leakgauge.common.entry_points import entry_point
from leakgauge.comparisons import wording
from leakgauge.comparisons.steps import Step
from leakgauge.comparisons.stored import FIGURES_FILE, PAGE_FILE, StoredAudit
from leakgauge.reports.page import Block, Listing, Report, write_report
from leakgauge.reports.tables import ABSENT, Table, count
from leakgauge_models.common import LeakgaugeError

MAX_AUDITS = 50
_CHANCE = (
    "“Chance” is the luck of which records were tested. Two trainings by one recipe can differ by "
    "more than that, most of all on few records."
)


@entry_point
def compare(
    reports: Sequence[Path | str | Report], *, out: Path | str, fail_on_rise: bool = False
) -> Report:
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
    undecided = None if failures else next((o for s in steps for o in wording.obstacles(s)), None)
    headline = [said for step in steps for said in _headline(step)]
    if fail_on_rise:
        outcome = (
            f"cannot be judged: {undecided}" if undecided else "failed" if failures else "passed"
        )
        headline.append(f"The release gate {outcome}.")
    tables = [
        table
        for step in steps
        for table in wording.tables(step, f": {step.after.name} against {step.before.name}")
    ]
    notes = [*dict.fromkeys(map(wording.pairing, steps)), _CHANCE]
    blocks: list[Block] = [_overview(audits), *tables, Listing("Notes", notes)]
    figures = {
        "audits": [{"name": each.name, "provenance": each.figures.provenance} for each in audits],
        "steps": [document(step) for step in steps],
        "leakage_rose": None if undecided else bool(failures),
        "gate_failures": ([f"not judged: {undecided}"] if undecided else failures)
        if fail_on_rise
        else None,
    }
    said = [*(each.as_text() for each in tables), *(textwrap.fill(each, 96) for each in headline)]
    made = write_report(Path(out), "Audits compared", headline, blocks, figures, "\n\n".join(said))
    if fail_on_rise and undecided:
        raise Inconclusive(f"The release gate cannot be judged: {undecided}.", made)
    return made


def document(step: Step) -> dict[str, object]:
    return {
        "before": step.before.name,
        "after": step.after.name,
        "paired": step.paired,
        "leakage": [each.document() for each in step.leakage],
        "accuracy": [each.document() for each in step.accuracy],
        "cautions": wording.cautions(step),
    }


def _headline(step: Step) -> list[str]:
    main = [step.leakage[0], step.accuracy[0]]
    others = [each for each in [*step.leakage, *step.accuracy] if each not in main]
    worse = [*(each for each in step.rises if each in others)]
    worse += [each for each in step.accuracy if each in others and each.direction == "fell"]
    said = [wording.sentence(each) for each in [*main, *worse[:5]]]
    said += [f"{len(worse) - 5} more figures are worse, in the tables."] * (len(worse) > 5)
    return [
        f"From {step.before.name} to {step.after.name}: {' '.join(said)}",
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
