"""The report that compares runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from leakgauge.common.entry_points import entry_point
from leakgauge.evaluation.leakage import first_alarm, found_at
from leakgauge.reports.blocks import Block, Listing
from leakgauge.reports.brief import Brief
from leakgauge.reports.flagged import FLAGGED_FILE, flagged_file
from leakgauge.reports.headline import headline
from leakgauge.reports.page import sole_writer, write_report
from leakgauge.reports.plots import Plot, Progress, found_against_cost, histogram, roc_curves
from leakgauge.reports.report import Report, wrapped
from leakgauge.reports.run_brief import run_brief
from leakgauge.reports.run_tables import brief_table, full_tables
from leakgauge.results.best_run import rated
from leakgauge.results.findings import Finding, examine
from leakgauge.results.prices import Prices
from leakgauge.runs.folder import Run, read_run
from leakgauge_models.common import LeakgaugeError

# Gives the sentences that open the engineer's part, from the findings and the truth.
Headline = Callable[[Sequence[Finding], Mapping[str, bool] | None], list[str]]
# Gives the officer's summary, from the same.
BriefOfRuns = Callable[[Sequence[Finding], Mapping[str, bool] | None], Brief]


@entry_point
def report(
    runs: Sequence[Run | Path | str],
    *,
    out: Path | str,
    truth: Path | str | None = None,
    encoding: str | None = None,
    price: float | None = None,
    token_price: float | None = None,
) -> Report:
    """Puts stored runs side by side, and writes and returns the report.

    The report names no record. The ids that each run flagged go in flagged.csv, which is private.

    Args:
        runs: Runs, or their folders.
        out: The folder to write.
        truth: A CSV file of id and member. Without it, leakage is not measured.
        encoding: That file's, if it has no byte-order mark, such as windows-1252.
        price: The price of 1,000 queries.
        token_price: The price of a million tokens, at a language model.
    """
    listed = [runs] if isinstance(runs, Run | Path | str) else runs
    folders = {folder.resolve(): folder for folder in map(_folder_of, listed)}  # each once
    if not folders:
        raise LeakgaugeError("Give at least one run.")
    prices = Prices(price, token_price)
    truth_file = None if truth is None else Path(truth)
    stored = [read_run(folder) for folder in folders.values()]
    with sole_writer(Path(out)):
        return write_run_report(stored, truth_file, Path(out), prices, encoding=encoding)


def write_run_report(
    runs: Sequence[Run],
    truth_file: Path | None,
    out: Path,
    prices: Prices | None = None,
    summarise: Headline = headline,
    brief_of: BriefOfRuns = run_brief,
    encoding: str | None = None,
    descriptions: Mapping[str, str] | None = None,
) -> Report:
    """Writes the report on these runs. The caller holds the lock on `out`.

    `descriptions` says what each run did, by its name, for readers who did not make the runs.
    """
    findings, truth = examine(runs, truth_file, prices or Prices(), encoding)
    sentences = summarise(findings, truth)
    notes = _notes(findings)
    plots = plots_of(findings)

    blocks: list[Block] = []
    if descriptions:
        items = [f"{name}: {description}" for name, description in descriptions.items()]
        blocks.append(Listing("What each run did", items))
    blocks += [*plots[:1], *full_tables(findings)]
    if notes:
        blocks.append(Listing("Notes", notes))
    blocks += plots[1:]

    detected = any(run.shows_leakage for run in rated(findings))
    figures = {
        "leakage_detected": None if truth is None else detected,
        "runs": [finding.document() for finding in findings],
    }
    return write_report(
        out,
        "Query cost, exposure and leakage",
        sentences,
        blocks,
        figures,
        _text(findings, descriptions or {}, notes, sentences),
        brief=brief_of(findings, truth),
        beside=[flagged_file(findings, out)],
    )


def _folder_of(run: Run | Path | str) -> Path:
    return run.path if isinstance(run, Run) else Path(run)


def _notes(findings: Sequence[Finding]) -> list[str]:
    notes = []
    if len({finding.manifest.target.fingerprint for finding in findings}) > 1:
        notes.append("These runs queried different models.")
    notes += [f"{finding.name}: {note}" for finding in findings for note in finding.notes]
    if any(finding.flagged for finding in findings):
        notes.append(f"The flagged records' ids are in {FLAGGED_FILE}. Do not share that file.")
    return notes


def _text(
    findings: Sequence[Finding],
    descriptions: Mapping[str, str],
    notes: Sequence[str],
    sentences: Sequence[str],
) -> str:
    """Lays the report out for a terminal, with the finding last, where it stays in view."""
    table = brief_table(findings)
    width = max(map(len, descriptions), default=0)
    parts = [
        "\n".join(f"{name:{width}}  {description}" for name, description in descriptions.items()),
        table.as_text(),
        wrapped(table.caption),
        "\n".join(map(wrapped, notes)),
        wrapped(" ".join(sentences)),
    ]
    return "\n\n".join(part for part in parts if part)


def plots_of(findings: Sequence[Finding]) -> list[Plot]:
    """Draws the plots, with the main one first. There are none without the truth."""
    judged = [
        (finding.name, finding.run, finding.member)
        for finding in findings
        if finding.member is not None
    ]
    if not judged:
        return []
    progress: dict[str, Progress | None] = {}
    for name, run, member in judged:
        progress[name] = None  # a run with no threshold has no line, and still keeps its colour
        if run.flagged is not None:
            progress[name] = Progress(found_at(run, member), run.cost.queries, first_alarm(run))
    cost_curve = Plot(
        "Members found against queries spent",
        "True members flagged at each run's own threshold. Further up and to the left is worse "
        "for the model's owner.",
    )
    roc = Plot(
        "ROC curves",
        "Every threshold, in hindsight, on each run's scored records. The log scales show the "
        "low false-positive rates, where a claim about a person can be made.",
    )
    plots = [
        found_against_cost(cost_curve, progress),
        roc_curves(roc, {name: (run.scores, member) for name, run, member in judged}),
    ]
    for name, run, member in judged:
        if run.iterations is not None and len(member):
            counts = Plot(f"Iterations in {name}", "How long each record's search took.")
            plots.append(histogram(counts, run.iterations, member, "Iterations"))
    return plots
