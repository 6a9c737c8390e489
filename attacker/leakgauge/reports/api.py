"""The report that compares runs."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from leakgauge.common.entry_points import entry_point
from leakgauge.evaluation.leakage import first_alarm, found_at
from leakgauge.reports import plots
from leakgauge.reports.flagged import FLAGGED_FILE, flagged_file
from leakgauge.reports.headline import headline
from leakgauge.reports.page import Block, Listing, Report, sole_writer, write_report
from leakgauge.reports.tables import brief_table, full_tables
from leakgauge.results.best_run import rated
from leakgauge.results.findings import Finding, examine
from leakgauge.results.prices import Prices
from leakgauge.runs.folder import Run, read_run
from leakgauge_models.common import LeakgaugeError

Headline = Callable[[Sequence[Finding], Mapping[str, bool] | None], list[str]]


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
    paths = {path.resolve(): path for path in map(_folder_of, listed)}
    if not paths:
        raise LeakgaugeError("Give at least one run.")
    prices, truth_file = Prices(price, token_price), None if truth is None else Path(truth)
    stored = [read_run(path) for path in paths.values()]
    with sole_writer(Path(out)):
        return compare(stored, truth_file, Path(out), prices, encoding=encoding)


def compare(
    runs: Sequence[Run],
    truth_file: Path | None,
    out: Path,
    prices: Prices | None = None,
    summarise: Headline = headline,
    encoding: str | None = None,
) -> Report:
    """Writes the report on these runs. The caller holds the lock on `out`."""
    findings, truth = examine(runs, truth_file, prices or Prices(), encoding)
    sentences = summarise(findings, truth)
    notes = [f"{finding.name}: {note}" for finding in findings for note in finding.notes]
    if len({finding.manifest.target.fingerprint for finding in findings}) > 1:
        notes.insert(0, "These runs queried different models.")
    if any(finding.flagged for finding in findings):
        notes.append(f"The flagged records' ids are in {FLAGGED_FILE}. Do not share that file.")
    drawn = plots_of(findings)
    listed = [Listing("Notes", notes)] if notes else []
    blocks: list[Block] = [*drawn[:1], *full_tables(findings), *listed, *drawn[1:]]
    detected = any(run.shows_leakage for run in rated(findings))
    figures = {
        "leakage_detected": None if truth is None else detected,
        "runs": [finding.document() for finding in findings],
    }
    paragraphs = [textwrap.fill(text, 96) for text in [*notes, " ".join(sentences)]]
    text = "\n\n".join([brief_table(findings).as_text(), *paragraphs])
    title, private = "Query cost, exposure and leakage", [flagged_file(findings, out)]
    return write_report(out, title, sentences, blocks, figures, text, beside=private)


def _folder_of(run: Run | Path | str) -> Path:
    return run.path if isinstance(run, Run) else Path(run)


def plots_of(findings: Sequence[Finding]) -> list[plots.Plot]:
    judged = [(f.name, f.run, f.member) for f in findings if f.member is not None]
    if not judged:
        return []
    progress = {
        name: None
        if run.flagged is None
        else plots.Progress(found_at(run, member), run.cost.queries, first_alarm(run))
        for name, run, member in judged
    }
    cost_curve = plots.Plot(
        "Members found against queries spent",
        "True members flagged at each run's own threshold. Further up and to the left is worse "
        "for the model's owner.",
    )
    roc = plots.Plot(
        "ROC curves",
        "Every threshold, in hindsight, on each run's scored records. The log scales show the "
        "low false-positive rates, where a claim about a person can be made.",
    )
    drawn = [
        plots.found_against_queries(cost_curve, progress),
        plots.roc_curves(roc, {name: (run.scores, member) for name, run, member in judged}),
    ]
    for name, run, member in judged:
        if run._iterations is not None and len(member):
            counts = plots.Plot(f"Iterations in {name}", "How long each record's search took.")
            drawn.append(plots.histogram(counts, run._iterations, member, "Iterations"))
    return drawn
