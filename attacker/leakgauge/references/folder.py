"""A REFS folder: its manifest, its data, and the names of its files."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from leakgauge.references.designs import ComplementaryPairs, Design, Folds
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.ownership import contains
from leakgauge_models.common.spelling import places_among
from leakgauge_models.common.storage import DamagedFile, digest, read_arrays
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.inputs import Disguise
from leakgauge_models.runtimes import FORMATS, ModelOptions, open_runtime
from leakgauge_models.tasks import Model
from leakgauge_models.training.references_manifest import CANDIDATES_FILE as CANDIDATES_FILE
from leakgauge_models.training.references_manifest import MANIFEST_FILE as MANIFEST_FILE
from leakgauge_models.training.references_manifest import StoredManifest, reference_file

RANKING_FILE = "ranking.csv"
AUXILIARY_FILE = "auxiliary.npz"
LIKE_FOLDER = "like"  # on a cluster's worker: the trainer's files
_MAX_KEPT_BYTES = 2**28
_MAX_POOLED_IN_DISGUISE = 10_000
_MODEL_FILE = re.compile(r"models/pair\d{3}[ab]\.\w+|derived/[\w-]+-[0-9a-f]{24}\.safetensors")


class ReferencesManifest(StoredManifest):
    """The contents of references.json, with the design that they stand for."""

    @property
    def design(self) -> Design:
        """Which records each reference trains on."""
        return design_for(self.share)


def design_for(share: float | None) -> Design:
    return ComplementaryPairs() if share is None else Folds(share)


def reference_count(design: Design, pairs: int) -> int:
    """How many references there are: as many whole rounds as 2 × `pairs` allows."""
    return 2 * pairs // design.round_size * design.round_size


def stored_files(path: Path) -> list[Path]:
    """The files that leakgauge wrote in a REFS folder, with the manifest last."""
    if not (path / MANIFEST_FILE).is_file():
        return []
    names = [CANDIDATES_FILE]
    if ReferencesManifest.read(path / MANIFEST_FILE).auxiliary_fingerprint is not None:
        names.append(AUXILIARY_FILE)
    if contains(path / RANKING_FILE, b"id,rank,score", 16):
        names.append(RANKING_FILE)
    return [*model_files(path), *(path / name for name in names), path / MANIFEST_FILE]


def model_files(path: Path) -> list[Path]:
    """The files that are named as references, or as what is derived from them."""
    suffixes = {".safetensors", *(kind.saved_suffix for kind in FORMATS)} - {""}
    ours = (file for file in path.glob("*/*") if file.suffix in suffixes)
    return [file for file in ours if _MODEL_FILE.fullmatch(file.relative_to(path).as_posix())]


class ReferenceFolder:
    """An open REFS folder. Its data is read when first needed."""

    def __init__(self, path: Path) -> None:
        if not (path / MANIFEST_FILE).is_file():
            raise LeakgaugeError(f"{path} holds no references. Make them with `leakgauge rank`.")
        self.path = path
        self.manifest = ReferencesManifest.read(path / MANIFEST_FILE)
        self.undisguised = self
        self.loaded: dict[int, Model] | None = None  # by index, where models stay in memory

    def keep_models(self) -> None:
        """Loads each model only once from now on, if they are small enough together."""
        if sum(file.stat().st_size for file in self.path.glob("models/*")) <= _MAX_KEPT_BYTES:
            self.loaded = {}

    @cached_property
    def candidates(self) -> Dataset:
        return self._data(CANDIDATES_FILE, self.manifest.data_fingerprint)

    @cached_property
    def auxiliary(self) -> Dataset | None:
        fingerprint = self.manifest.auxiliary_fingerprint
        return None if fingerprint is None else self._data(AUXILIARY_FILE, fingerprint)

    @property
    def pooled_rows(self) -> Array:
        """The candidates over which a statistic of all the references' signals is taken."""
        return np.arange(len(self.candidates))

    def model_file(self, index: int) -> Path:
        return reference_file(self.path, index)

    def derived_file(self, kind: str, *depends_on: object) -> Path:
        """Where to keep something costly that can be worked out again."""
        name = digest(self.manifest.made_from, *depends_on)
        return self.path / "derived" / f"{kind}-{name}.safetensors"

    def auxiliary_model_file(self, index: int) -> Path:
        return self.derived_file("outsider", self.manifest.auxiliary_fingerprint, index)

    def training_seconds(self, index: int) -> float | None:
        """How long a reference took to train. None if it is missing, damaged or out of date."""
        try:
            _, metadata = read_arrays(self.model_file(index), "signals.trained")
        except DamagedFile:
            return None
        current = metadata.get("made_from") == digest(self.manifest.made_from, index)
        if not current or self._has_misplaced_columns(index, metadata):
            return None
        return float(metadata["seconds"])

    def _has_misplaced_columns(self, index: int, metadata: Mapping[str, str]) -> bool:
        """Whether a reference's outputs are from columns that its trainer had reordered."""
        by_trainer = getattr(self.manifest.recipe, "kind", None) == "trainer"
        if not by_trainer or "columns" in metadata or metadata.get("runtime") != ".skops":
            return False
        model = open_runtime(self.model_file(index).with_suffix(".skops"), ModelOptions())
        if not model.columns or not self.candidates.columns:
            return False
        places = places_among(self.candidates.columns, model.columns)
        return places != list(range(len(model.columns)))

    def _data(self, name: str, fingerprint: str) -> Dataset:
        data = load_data(self.path / name)
        if data.fingerprint != fingerprint:
            raise LeakgaugeError(f"{self.path / name} has changed. Run `leakgauge rank` again.")
        return data


class DisguisedFolder(ReferenceFolder):
    """The same references, for a client that alters each record before it sends it."""

    def __init__(self, folder: ReferenceFolder, disguise: Disguise, seed: int) -> None:
        self.path = folder.path
        self.manifest = folder.manifest
        self.undisguised = folder
        self.candidates = folder.candidates.disguised(disguise, seed)
        self.auxiliary = folder.auxiliary.disguised(disguise, seed) if folder.auxiliary else None

    @property
    def pooled_rows(self) -> Array:
        """Of many candidates only an even sample, since every reference must be run on them."""
        count = min(len(self.candidates), _MAX_POOLED_IN_DISGUISE)
        return np.arange(count) * len(self.candidates) // count

    def derived_file(self, kind: str, *depends_on: object) -> Path:
        auxiliary = self.auxiliary.fingerprint if self.auxiliary else None
        return super().derived_file(kind, *depends_on, (self.candidates.fingerprint, auxiliary))
