"""An audit's folder. Its marker lists the files that the audit wrote; only those go."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leakgauge.references.folder import (
    MANIFEST_FILE,
    RANKING_FILE,
    ReferencesManifest,
    stored_files,
)
from leakgauge.reports.markdown import is_our_summary
from leakgauge.reports.report import REPORT_FILES, SUMMARY_FILE
from leakgauge.runs import folder as run_folder
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.ownership import database_files, remove_files, require_absent
from leakgauge_models.common.settings import read_document
from leakgauge_models.common.storage import read_text, require_folder, write_text
from leakgauge_models.training import ExternalRecipe, Recipe

TRUTH_FILE = "membership.csv"
RISK_FILE = "risk.csv"
RECITATION_FILE = "recitation.csv"
OUTCOMES_FILE = "outcomes.safetensors"
IMAGES_FILE = "most-exposed.png"
REFERENCES = "references"
RUNS = "runs"
SERVICE = "service"
_MARKER = ".leakgauge-audit"
_FILES = (*REPORT_FILES, RISK_FILE, RECITATION_FILE, OUTCOMES_FILE, TRUTH_FILE)
# It exists while an audit is unfinished. The marker lists it once the runs are that audit's.
CHECKS_JOURNAL = Path("checks.sqlite")
_RUN_FILES = (*map(Path, run_folder.RUN_FILES), *database_files(Path(run_folder.JOURNAL_FILE)))
_SERVICE_FILES = ("members.npz", "ordinary.npz", "service.json", "service.log")


def out_folder(out: Path | str | None) -> Path:
    """Gives the folder to write, which must have come as an argument or from a settings file."""
    if out is None:
        raise LeakgaugeError("Give the folder to write, as --out or as `out` in the settings.")
    return Path(out)


def require_ours(out: Path) -> None:
    """Refuses a folder that has files under an audit's names, and no audit's marker."""
    require_folder(out)
    if not (out / _MARKER).exists():
        require_absent((out / name for name in (*_FILES, REFERENCES, RUNS, SERVICE)), "an audit")


def files_of(runs: Iterable[str], images: bool, served: bool) -> set[Path]:
    """Lists what an audit may write in its folder, apart from references."""
    files = {Path(name) for name in _FILES}
    files.update(Path(RUNS, run, name) for run in runs for name in _RUN_FILES)
    if images:
        files.add(Path(IMAGES_FILE))
    if served:
        files.update(Path(SERVICE, name) for name in _SERVICE_FILES)
        files.update(database_files(Path(SERVICE, "queries.sqlite")))
    return files


def require_free(out: Path, planned: set[Path]) -> None:
    """Refuses a folder in which the audit would replace a file that it did not write."""
    require_absent((out / file for file in sorted(planned - _written(out))), "an audit")


def require_outside(out: Path, planned: set[Path], inputs: Iterable[object]) -> None:
    """Refuses an input that is one of the files that the audit replaces."""
    replaced = [*(out / file for file in planned | _written(out)), *stored_files(out / REFERENCES)]
    for path in (Path(each).expanduser() for each in inputs if isinstance(each, Path | str)):
        if path.is_file() and path.resolve() in map(Path.resolve, replaced):
            raise LeakgaugeError(
                f"{path} is an input, and would be replaced. Move it out of {out}."
            )


def private_files(out: Path) -> list[Path]:
    """Lists all that an audit has written in its folder, apart from the report."""
    written = _written(out) - {*map(Path, REPORT_FILES)}
    if CHECKS_JOURNAL in written:
        written.update(database_files(CHECKS_JOURNAL))
    names = [Path(_MARKER), Path(".lock"), Path(REFERENCES, ".lock"), *written]
    return [*(out / name for name in names), *stored_files(out / REFERENCES)]


def mark_runs_stale(out: Path) -> None:
    """Notes that the runs in the folder are not those of the audit that now begins."""
    if CHECKS_JOURNAL in (written := _written(out)):
        _record(out, written - {CHECKS_JOURNAL})


@contextmanager
def replacing_results(out: Path, planned: set[Path]) -> Iterator[None]:
    """Removes an earlier audit's results, so that one which fails leaves no stale verdict."""
    # The runs and the service's log of an audit that is going on again stay.
    require_free(out, planned)
    written = _written(out)
    stay = (RUNS, SERVICE, CHECKS_JOURNAL.name) if CHECKS_JOURNAL in written else ()
    remove_files((out / file for file in written if file.parts[0] not in stay), out)
    listed = {*planned, CHECKS_JOURNAL}
    _record(out, listed)
    try:
        yield
        listed.remove(CHECKS_JOURNAL)
    finally:
        with suppress(LeakgaugeError):
            _record(out, (file for file in listed if (out / file).exists()))


def remove_results(out: Path) -> None:
    """Removes what an audit wrote, apart from its references."""
    if written := _written(out):
        remove_files((out / file for file in written), out)
        _record(out, [])


def _record(out: Path, files: Iterable[Path]) -> None:
    write_text(out / _MARKER, json.dumps(sorted(file.as_posix() for file in files)))


def _written(out: Path) -> set[Path]:
    """Lists the files that an audit wrote, but not a summary that the user has put in its place."""
    written = _listed(out)
    if not is_our_summary(out / SUMMARY_FILE):
        written.discard(Path(SUMMARY_FILE))
    return written


def _listed(out: Path) -> set[Path]:
    """Reads the marker's list of the files that an audit wrote."""
    if not (out / _MARKER).exists():
        return set()
    with suppress(ValueError, TypeError):
        listed = [*map(Path, json.loads(read_text(out / _MARKER, 2**20)))]
        return {file for file in listed if not file.is_absolute() and ".." not in file.parts}
    # An empty marker is one that listed nothing, so the runs are told by their own marks.
    runs = [
        path.parent.name
        for path in out.glob(f"{RUNS}/*/{run_folder.MANIFEST_FILE}")
        if _was_run_by_audit(path)
    ]
    return files_of(runs, images=True, served=True)


def _was_run_by_audit(manifest: Path) -> bool:
    with suppress(LeakgaugeError, KeyError, TypeError):
        method = read_document(manifest)["settings"]["method"]
        is_named_as_method = manifest.parent.name.removesuffix("-top") == method
        # Only `attack` takes a lock in a run's folder.
        return bool(is_named_as_method and not manifest.with_name(".lock").exists())
    return False


def drop_stale_references(
    out: Path,
    data_fingerprint: str,
    recipe: Recipe | ExternalRecipe,
    seed: int,
    share: float | None,
) -> None:
    """Removes an earlier audit's references, unless this audit would train the same ones."""
    if not (out / REFERENCES / MANIFEST_FILE).exists():
        return
    stored = ReferencesManifest.read(out / REFERENCES / MANIFEST_FILE)
    are_the_same = (
        stored.data_fingerprint == data_fingerprint
        and stored.seed == seed
        and stored.share == share
        and recipe.matches(stored.recipe)
    )
    if not are_the_same:
        # Only `rank` writes a ranking, so these are its references too.
        require_absent([out / REFERENCES / RANKING_FILE], "an audit")
        remove_files(stored_files(out / REFERENCES), out)
