"""A RUN folder: what its files hold, and how they are written and read."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

import numpy as np

from leakgauge.runs.settings import RunSettings
from leakgauge.searches.outcomes import Ending, SearchOutcomes
from leakgauge.targets import Exposure, Rate
from leakgauge.targets.reply_cache import REPLIES_FILE
from leakgauge.thresholds.base import Threshold
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.escaping import from_text, write_csv
from leakgauge_models.common.ownership import contains, require_absent
from leakgauge_models.common.settings import Manifest, Settings
from leakgauge_models.common.storage import digest, read_text, write_arrays, writing
from leakgauge_models.tasks import Disclosure
from leakgauge_models.training import ExternalRecipe, Recipe

MANIFEST_FILE = "run.json"
SCORES_FILE = "scores.csv"
TRACES_FILE = "distances.safetensors"
JOURNAL_FILE = "journal.sqlite"
RUN_FILES = (MANIFEST_FILE, SCORES_FILE, TRACES_FILE, REPLIES_FILE)
_MAX_BYTES = 2**31


class Cost(Settings):
    """What the client spent, by its own count."""

    queries: int
    setup_queries: int
    unfinished_queries: int  # on records that the end of the budget left unscored
    unconfirmed_queries: int = 0  # sent besides `queries`, with the reply lost
    recheck_queries: int = 0  # of `setup_queries`, those that tested whether the model had changed
    reused_replies: int = 0
    requests: int
    refusals: int
    bytes_sent: int
    bytes_received: int
    seconds: float
    seconds_waited: float
    offline_seconds: float
    tokens: int | None = None  # of the answered queries, at a language model


class RecordCounts(Settings):
    candidates: int
    selected: int
    scored: int
    unfinished: int  # begun, and not scored
    unscored: int


class SearchSummary(Settings):
    mean_iterations: float
    mean_queries: float
    share_at_cap: float
    share_misclassified: float


class TargetSummary(Settings):
    name: str
    client: str
    fingerprint: str
    disclosure: Disclosure
    rate: Rate | None


class ReferencesSummary(Settings):
    fingerprint: str
    recipe: Recipe | ExternalRecipe
    pairs: int
    training_seconds: float  # summed over the references
    count: int | None = None  # where that is not twice `pairs`


class RunManifest(Manifest):
    """The contents of run.json."""

    id: str
    finished: str
    versions: dict[str, str]
    settings: RunSettings
    target: TargetSummary
    data_fingerprint: str
    references: ReferencesSummary | None
    ranking_references: ReferencesSummary | None
    records: RecordCounts
    stopped_by: Literal["budget", "quota", "block", "failure", "stop-after"] | None
    threshold: Threshold
    cost: Cost
    exposure: Exposure | None
    exposure_missing: str | None
    search: SearchSummary | None
    notes: tuple[str, ...]
    scores_fingerprint: str = ""


@dataclass(frozen=True, eq=False)
class Run:
    """A stored run. Its arrays have one entry for each scored record, best ranked first."""

    path: Path
    ids: Array
    scores: Array
    queries: Array
    flagged: Array | None  # None where no threshold could be set
    tokens: Array | None  # of each record's own query, at a language model
    # The rest is for leakgauge's own reports. It is no part of the documented API.
    decided_at: Array  # the run's count of queries when each record's last reply came
    iterations: Array | None  # of each record's search
    manifest: RunManifest

    @property
    def cost(self) -> Cost:
        return self.manifest.cost

    @property
    def exposure(self) -> Exposure | None:
        """The service's account of the run, or None where it was not observed."""
        return self.manifest.exposure

    @property
    def unscored(self) -> int:
        return self.manifest.records.unscored


def require_free(out: Path, overwrite: bool) -> None:
    """Refuses, before the first query, a folder in which a run would be lost, old or new."""
    has_manifest = contains(out / MANIFEST_FILE, b'"scores_fingerprint"')
    if not has_manifest and not (out / JOURNAL_FILE).exists():
        # No run was made here, so files with a run's names are someone else's.
        require_absent((out / name for name in RUN_FILES), "a run")
    if not overwrite and any((out / name).exists() for name in (MANIFEST_FILE, SCORES_FILE)):
        raise LeakgaugeError(f"{out} holds a run already. Choose another --out, or --overwrite.")
    with writing(out / SCORES_FILE), TemporaryFile(dir=out):
        pass  # the folder can be written


def write_run(
    out: Path, manifest: RunManifest, columns: dict[str, Array], outcomes: SearchOutcomes | None
) -> Run:
    """Stores a run. `columns` has id, score, queries, decided_at and perhaps tokens."""
    flags = manifest.threshold.flags(columns["score"])
    table = {name: columns[name].tolist() for name in ("id", "score", "queries")}
    table["flagged"] = [None] * len(table["id"]) if flags is None else flags.astype(int).tolist()
    table["decided_at"] = columns["decided_at"].tolist()
    if "tokens" in columns:
        table["tokens"] = columns["tokens"].tolist()
    (out / MANIFEST_FILE).unlink(missing_ok=True)
    (out / TRACES_FILE).unlink(missing_ok=True)
    if outcomes is not None:
        table["iterations"] = outcomes.counts.tolist()
        table["distance"] = outcomes.distances.tolist()
        table["ending"] = [Ending(code).name.lower() for code in outcomes.endings]
        if outcomes.traces.size:
            write_arrays(out / TRACES_FILE, {"distances": outcomes.traces})
    write_csv(out / SCORES_FILE, list(table), zip(*table.values(), strict=True))
    fingerprint = digest(read_text(out / SCORES_FILE, _MAX_BYTES))
    manifest.changed(scores_fingerprint=fingerprint).write(out / MANIFEST_FILE)
    return read_run(out)


def read_run(path: Path) -> Run:
    if not (path / MANIFEST_FILE).is_file():
        raise LeakgaugeError(f"{path} is not a run: it has no {MANIFEST_FILE}.")
    manifest = RunManifest.read(path / MANIFEST_FILE)
    text = read_text(path / SCORES_FILE, _MAX_BYTES)
    if digest(text) != manifest.scores_fingerprint:
        raise LeakgaugeError(
            f"{path / SCORES_FILE} was cut short or edited after the run. Restore it, or run again."
        )
    table = {name: cells for name, *cells in zip(*csv.reader(io.StringIO(text)), strict=True)}
    has_threshold = manifest.threshold.value is not None
    return Run(
        path,
        ids=np.array([from_text(cell) for cell in table["id"]], dtype=str),
        scores=np.array(table["score"], dtype=float),
        queries=np.array(table["queries"], dtype=int),
        flagged=np.array(table["flagged"], dtype=int) == 1 if has_threshold else None,
        decided_at=np.array(table["decided_at"], dtype=int),
        iterations=np.array(table["iterations"], dtype=int) if "iterations" in table else None,
        manifest=manifest,
        tokens=np.array(table["tokens"], dtype=int) if "tokens" in table else None,
    )


def finished_run(out: Path) -> Run | None:
    """The run in a folder, unless it is missing, damaged or was cut short by a failure."""
    try:
        run = read_run(out)
    except LeakgaugeError:
        return None
    return None if run.manifest.stopped_by == "failure" else run
