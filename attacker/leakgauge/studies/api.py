"""Run a study: work out what its cells need, fetch that once, and report."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.common.entry_points import entry_point
from leakgauge.rankings import RANDOM
from leakgauge.references import Workers
from leakgauge.reports.blocks import Block
from leakgauge.reports.page import write_report
from leakgauge.reports.report import Report
from leakgauge.reports.tables import Table
from leakgauge.studies.artifacts import Artifacts
from leakgauge.studies.best_attacker import best_attackers
from leakgauge.studies.cell_results import CellResult, Selection
from leakgauge.studies.figures import ExperimentTables, figures_of
from leakgauge.studies.file import NONE, Experiment, Study
from leakgauge.studies.folder import RUNS, WORK, holding_folders
from leakgauge.studies.jobs import Job
from leakgauge.studies.measures import Uses, is_live, parse_measure
from leakgauge.studies.reading import read_study
from leakgauge.studies.run_store import RunStore
from leakgauge_models.common import Array, stage

_HEADLINE = (
    "Each cell is charged the queries that it would cost alone, set-up included, even where "
    "stored replies were reused. A low figure shows that these methods failed, not that a model "
    "is private."
)


@entry_point
def study(
    file: Path | str,
    *,
    out: Path | str,
    only: Sequence[str] | None = None,
    data: Path | str | None = None,
    auxiliary: Path | str | None = None,
    work: Path | str | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Report:
    """Runs a study's experiments, and writes and returns the report. Finished work is reused.

    Args:
        file: The study's TOML file.
        out: The folder to write.
        only: Run the experiments whose titles begin so.
        data: In place of the file's own `data`.
        auxiliary: In place of the file's own `auxiliary`.
        work: A folder for models and replies, which studies can share. By default `out`/work.
        cluster: The address of a Dask scheduler to train references on.
        progress: Show progress on standard error.
    """
    titles = [only] if isinstance(only, str) else list(only or ())
    with stage("Checking the study", progress):
        grid = read_study(
            Path(file),
            titles,
            data=None if data is None else str(data),
            auxiliary=None if auxiliary is None else str(auxiliary),
        )
    folder = Path(out)
    shared = Path(work or folder / WORK).resolve()
    workers = Workers(cluster=cluster, progress=progress)
    with holding_folders(folder, shared):
        return _carry_out(grid, Artifacts(grid, shared, workers), folder)


def _carry_out(grid: Study, artifacts: Artifacts, out: Path) -> Report:
    store = RunStore(artifacts, out / RUNS)
    all_cells = (
        result for experiment in grid.experiments for result in _cells(artifacts, store, experiment)
    )
    store.fill(_wanted(all_cells))
    blocks: list[Block] = []
    documents = []
    for experiment in grid.experiments:
        with stage(f"Evaluating “{experiment.title}”", artifacts.progress):
            cells = partial(_cells, artifacts, store, experiment)
            new_blocks, document = _evaluate(grid, experiment, cells)
        blocks += new_blocks
        documents.append(document)
    tables = "\n\n".join(
        f"{block.title}\n{textwrap.fill(block.caption, 96)}\n\n{block.as_text()}"
        for block in blocks
        if isinstance(block, Table)
    )
    text = "\n\n".join([tables, *store.notes])
    stored = {"study": grid.model_dump(mode="json"), "experiments": documents}
    return write_report(out, grid.title, [_HEADLINE, *store.notes], blocks, stored, text)


def _evaluate(
    grid: Study, experiment: Experiment, cells: Callable[[], Iterator[CellResult]]
) -> tuple[list[Block], dict[str, Any]]:
    """Gives an experiment's tables and plots for the page, and its entry in report.json."""
    layout = ExperimentTables(grid, experiment)
    figures = figures_of(cells())
    document: dict[str, Any] = {
        "title": experiment.title,
        "caption": layout.caption(),
        "figures": [figure.document() for figure in figures],
    }
    blocks: list[Block] = []
    if figures:
        blocks.append(layout.table(figures))
    blocks += layout.drawings(figures, cells)
    if experiment.best_attacker:
        table, document["best_attackers"] = best_attackers(grid, experiment, cells())
        blocks.append(table)
    if experiment.tolerated is not None:
        table, document["quotas"] = layout.quotas(cells())
        blocks.append(table)
    return blocks, document


def _cells(artifacts: Artifacts, store: RunStore, experiment: Experiment) -> Iterator[CellResult]:
    live = is_live(experiment)
    for cell in artifacts.study.cells(experiment):
        yield CellResult(Selection(artifacts, experiment, cell), store, live)


def _wanted(cells: Iterator[CellResult]) -> dict[Job, Array | None]:
    """Each job, with a mask of the candidates that it must score unless it is live."""
    masks: dict[Job, Array] = {}
    live: dict[Job, None] = {}

    def need(result: CellResult, job: Job, rows: Array) -> None:
        masks.setdefault(job, np.zeros(len(result.selection.target.member), bool))[rows] = True

    for result in cells:
        selection, experiment = result.selection, result.selection.experiment
        uses = {parse_measure(name, experiment).uses for name in experiment.metrics}
        if Uses.HELD_OUT_LABELS in uses:
            need(result, *result.accuracy_job)
        if result.live:
            live |= dict.fromkeys([result.job, result.changed(limit=NONE).job])
        elif Uses.WHOLE_RANKING in uses:
            # The random order too, which a saving is measured against.
            need(result, result.job, selection.order())
            need(result, result.job, result.changed(ranking=RANDOM).selection.order())
        elif Uses.SELECTION in uses or experiment.plot not in (None, "line"):
            need(result, result.job, selection.rows())
    return {**masks, **live}
