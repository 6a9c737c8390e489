"""An audit's folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leakgauge.audits.risk import IMAGES_FILE, RISK_FILE
from leakgauge.references.folder import MANIFEST_FILE, ReferencesManifest
from leakgauge_models.errors import LeakgaugeError
from leakgauge_models.storage import sole_writer

TRUTH_FILE, REFERENCES, RUNS, SERVICE = "membership.csv", "references", "runs", "service"
_MARKER, _FILES = ".leakgauge-audit", ("index.html", "report.json", RISK_FILE, IMAGES_FILE)


def require_ours(out: Path) -> None:
    names = (*_FILES, TRUTH_FILE, REFERENCES, RUNS, SERVICE)
    if not (out / _MARKER).exists() and (taken := [n for n in names if (out / n).exists()]):
        raise LeakgaugeError(f"{out / taken[0]} is not from an audit. Choose another --out.")


@contextmanager
def renewed(out: Path) -> Iterator[None]:
    """An earlier audit's results go first, so that one which fails leaves no stale verdict."""
    with sole_writer(out / ".lock", f"Another audit is running in {out}. Choose another --out."):
        (out / _MARKER).touch()
        for name in _FILES:
            (out / name).unlink(missing_ok=True)
        for name in (RUNS, SERVICE):
            shutil.rmtree(out / name, ignore_errors=True)
        yield


def drop_stale_references(out: Path, data_fingerprint: str, recipe: object, seed: int) -> None:
    if (out / REFERENCES / MANIFEST_FILE).exists():
        stored = ReferencesManifest.read(out / REFERENCES / MANIFEST_FILE)
        if (stored.data_fingerprint, stored.recipe, stored.seed) != (
            data_fingerprint,
            recipe,
            seed,
        ):
            shutil.rmtree(out / REFERENCES)
