"""A REFS folder, and the costly results that are cached in it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field

from leakgauge.references.designs import ComplementaryPairs, Design, Folds
from leakgauge_models.common import Array, LeakgaugeError, joined
from leakgauge_models.common.ownership import contains
from leakgauge_models.common.settings import Manifest
from leakgauge_models.common.spelling import places_among
from leakgauge_models.common.storage import DamagedFile, digest, read_arrays, write_arrays
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.inputs import Disguise
from leakgauge_models.runtimes import FORMATS, ModelOptions, open_runtime
from leakgauge_models.tasks import Model
from leakgauge_models.training import ExternalRecipe, Recipe

MANIFEST_FILE, RANKING_FILE = "references.json", "ranking.csv"
CANDIDATES_FILE, AUXILIARY_FILE = "candidates.npz", "auxiliary.npz"
LIKE_FOLDER = "like"  # on a cluster's worker: the trainer's files
_MAX_KEPT_BYTES = 2**28
_MODEL_FILE = re.compile(r"models/pair\d{3}[ab]\.\w+|derived/[\w-]+-[0-9a-f]{24}\.safetensors")


class ReferencesManifest(Manifest):
    data_fingerprint: str
    auxiliary_fingerprint: str | None
    recipe: Recipe | ExternalRecipe
    seed: int
    pairs: int = Field(ge=1)
    # Of the candidates that each one trains on. None is for complementary halves.
    share: float | None = Field(default=None, gt=0, lt=1)

    @property
    def design(self) -> Design:
        """Which records each reference trains on."""
        return design_for(self.share)

    @property
    def made_from(self) -> str:
        """A hash of all that a reference depends on, besides its index."""
        # Defaults are left out, so that a new recipe field does not orphan stored references.
        recipe = self.recipe.model_dump(exclude_defaults=True)
        return digest(self.data_fingerprint, recipe, self.seed, *filter(None, [self.share]))


def design_for(share: float | None) -> Design:
    return ComplementaryPairs() if share is None else Folds(share)


def reference_count(design: Design, pairs: int) -> int:
    """How many references there are: as many whole rounds as 2 × `pairs` allows."""
    return 2 * pairs // design.round_size * design.round_size


def stored_files(path: Path) -> list[Path]:
    """The files that leakgauge wrote in a REFS folder, with the manifest last."""
    if not (path / MANIFEST_FILE).is_file():
        return []
    has_auxiliary = ReferencesManifest.read(path / MANIFEST_FILE).auxiliary_fingerprint is not None
    names = [CANDIDATES_FILE, *[AUXILIARY_FILE] * has_auxiliary]
    names += [RANKING_FILE] * contains(path / RANKING_FILE, b"id,rank,score", 16)
    return [*model_files(path), *(path / name for name in names), path / MANIFEST_FILE]


def model_files(path: Path) -> list[Path]:
    """The files that are named as references, or as what is derived from them."""
    suffixes = {".safetensors", *(each.saved_suffix for each in FORMATS)} - {""}
    ours = (file for file in path.glob("*/*") if file.suffix in suffixes)
    return [file for file in ours if _MODEL_FILE.fullmatch(file.relative_to(path).as_posix())]


class ReferenceFolder:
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

    def model_file(self, index: int) -> Path:
        return self.path / "models" / f"pair{index // 2:03}{'ab'[index % 2]}.safetensors"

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
        own = open_runtime(self.model_file(index).with_suffix(".skops"), ModelOptions()).columns
        given = self.candidates.columns
        return bool(own and given and places_among(given, own) != [*range(len(own))])

    def _data(self, name: str, fingerprint: str) -> Dataset:
        data = load_data(self.path / name)
        if data.fingerprint != fingerprint:
            raise LeakgaugeError(f"{self.path / name} has changed. Run `leakgauge rank` again.")
        return data


class DisguisedFolder(ReferenceFolder):
    """The same references, for a client that alters each record before it sends it."""

    def __init__(self, folder: ReferenceFolder, disguise: Disguise, seed: int) -> None:
        self.path, self.manifest, self.undisguised = folder.path, folder.manifest, folder
        self.candidates = folder.candidates.disguised(disguise, seed)
        self.auxiliary = folder.auxiliary and folder.auxiliary.disguised(disguise, seed)

    def derived_file(self, kind: str, *depends_on: object) -> Path:
        altered = self.candidates.fingerprint, self.auxiliary and self.auxiliary.fingerprint
        return super().derived_file(kind, *depends_on, altered)


def cached_rows(
    file: Path, count: int, rows: Array, compute: Callable[[Array], Sequence[Array]]
) -> list[Array]:
    """Gives columns of `count` records, after computing and storing those of `rows` it lacks."""
    stored = read_cached(file)
    known = stored.pop("known", np.zeros(count, bool))
    columns = [stored[str(number)] for number in range(len(stored))]
    missing = np.unique(rows[~known[rows]])
    if len(missing) or not columns:
        fresh = compute(missing)
        columns = columns or [np.zeros((count, *new.shape[1:]), new.dtype) for new in fresh]
        # A language model's rows are as wide as the longest text so far.
        wholes = [joined([column, new]) for column, new in zip(columns, fresh, strict=True)]
        columns, fresh = [each[:count] for each in wholes], [each[count:] for each in wholes]
        for column, new in zip(columns, fresh, strict=True):
            column[missing] = new
        known[missing] = True
        write_cached(file, {"known": known, **{str(n): column for n, column in enumerate(columns)}})
    return columns


def read_cached(file: Path) -> dict[str, Array]:
    """Reads cached arrays. Empty where the file is missing or damaged."""
    try:
        return read_arrays(file)[0]
    except DamagedFile:
        return {}


def write_cached(file: Path, arrays: dict[str, Array]) -> None:
    # A read-only folder costs time on the next run; it should not cost this run's queries.
    with suppress(LeakgaugeError):
        write_arrays(file, arrays)
