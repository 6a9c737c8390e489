"""An audit's folder. Its marker lists the files that the audit wrote; only those go."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leakgauge.audits.risk_files import IMAGES_FILE, RISK_FILE
from leakgauge.references.folder import (
    MANIFEST_FILE,
    RANKING_FILE,
    ReferencesManifest,
    stored_files,
)
from leakgauge.reports.page import REPORT_FILES
from leakgauge.runs import folder
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.ownership import database_files, remove_files, require_absent
from leakgauge_models.common.settings import read_document
from leakgauge_models.common.storage import exclusive_lock, read_text, require_folder, write_text
from leakgauge_models.training.recipe import Recipe
from leakgauge_models.training.trainers import ExternalRecipe

TRUTH_FILE, REFERENCES, RUNS, SERVICE = "membership.csv", "references", "runs", "service"
_MARKER, _FILES = ".leakgauge-audit", (*REPORT_FILES, RISK_FILE, TRUTH_FILE)
_SERVICE_FILES = ("members.npz", "service.json", "service.log")


def require_ours(out: Path) -> None:
    """For a first look, before it is known what the audit will write."""
    require_folder(out)
    if not (out / _MARKER).exists():
        require_absent((out / name for name in (*_FILES, REFERENCES, RUNS, SERVICE)), "an audit")


def files_of(runs: Iterable[str], images: bool, served: bool) -> set[Path]:
    """What an audit may write in its folder, apart from references."""
    service = [*map(Path, _SERVICE_FILES), *database_files(Path("queries.sqlite"))]
    return {
        *map(Path, [*_FILES, *[IMAGES_FILE] * images]),
        *(SERVICE / file for file in service if served),
        *(Path(RUNS, run, name) for run in runs for name in folder.RUN_FILES),
    }


def require_free(out: Path, planned: set[Path]) -> None:
    require_absent((out / file for file in sorted(planned - _written(out))), "an audit")


def require_outside(out: Path, planned: set[Path], inputs: Iterable[object]) -> None:
    """Refuses an input that is one of the files that the audit replaces."""
    replaced = [*(out / file for file in planned | _written(out)), *stored_files(out / REFERENCES)]
    for path in (Path(each).expanduser() for each in inputs if isinstance(each, Path | str)):
        if path.is_file() and path.resolve() in map(Path.resolve, replaced):
            raise LeakgaugeError(
                f"{path} is an input, and would be replaced. Move it out of {out}."
            )


@contextmanager
def renewed(out: Path, planned: set[Path]) -> Iterator[None]:
    """An earlier audit's results go first, so that one which fails leaves no stale verdict."""

    def record(files: Iterable[Path]) -> None:
        write_text(out / _MARKER, json.dumps(sorted(file.as_posix() for file in files)))

    with exclusive_lock(out / ".lock", f"Another audit is running in {out}. Choose another --out."):
        require_free(out, planned)
        remove_files((out / file for file in _written(out)), out)
        record(planned)
        try:
            yield
        finally:
            with suppress(LeakgaugeError):
                record(file for file in planned if (out / file).exists())


def _written(out: Path) -> set[Path]:
    if not (out / _MARKER).exists():
        return set()
    with suppress(ValueError, TypeError):
        listed = [*map(Path, json.loads(read_text(out / _MARKER, 2**20)))]
        return {file for file in listed if not file.is_absolute() and ".." not in file.parts}
    # An empty marker is one that listed nothing, so the runs are told by their own marks.
    runs = [
        path.parent.name for path in out.glob(f"{RUNS}/*/{folder.MANIFEST_FILE}") if _by_audit(path)
    ]
    return files_of(runs, images=True, served=True)


def _by_audit(manifest: Path) -> bool:
    with suppress(LeakgaugeError, KeyError, TypeError):
        run, name = read_document(manifest), manifest.parent.name
        is_step = name.removesuffix("-top") == run["settings"]["method"]
        # Only `attack` takes a lock in a run's folder.
        return bool(is_step and not manifest.with_name(".lock").exists())
    return False


def drop_stale_references(
    out: Path, data_fingerprint: str, recipe: Recipe | ExternalRecipe, seed: int
) -> None:
    if (out / REFERENCES / MANIFEST_FILE).exists():
        made = ReferencesManifest.read(out / REFERENCES / MANIFEST_FILE)
        same = recipe == made.recipe if isinstance(recipe, Recipe) else recipe.matches(made.recipe)
        if not same or (made.data_fingerprint, made.seed) != (data_fingerprint, seed):
            # Only `rank` writes a ranking, so these are its references too.
            require_absent([out / REFERENCES / RANKING_FILE], "an audit")
            remove_files(stored_files(out / REFERENCES), out)
