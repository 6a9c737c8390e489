"""What a REFS folder says of itself. The client writes such a folder, and the service reads it."""

import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from leakgauge_models.common import digest
from leakgauge_models.common.settings import Manifest
from leakgauge_models.tasks import ModelSpec, task_named
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.recipe import Recipe

MANIFEST_FILE = "references.json"
CANDIDATES_FILE = "candidates.npz"


class StoredManifest(Manifest):
    """The contents of references.json."""

    data_fingerprint: str
    auxiliary_fingerprint: str | None
    recipe: Recipe | ExternalRecipe
    seed: int
    pairs: int = Field(ge=1)
    # Of the candidates that each one trains on. None is for complementary halves.
    share: float | None = Field(default=None, gt=0, lt=1)

    @property
    def made_from(self) -> str:
        """A hash of all that a reference depends on, besides its index."""
        # Defaults are left out, so that a new recipe field does not orphan stored references.
        recipe = self.recipe.model_dump(exclude_defaults=True)
        if self.share is None:
            return digest(self.data_fingerprint, recipe, self.seed)
        return digest(self.data_fingerprint, recipe, self.seed, self.share)


def round_size_for(share: float) -> int:
    """How many references that train on this share it takes to have each record IN and OUT."""
    return math.ceil(1 / min(share, 1 - share) - 1e-9)


def reference_file(folder: Path, index: int) -> Path:
    return folder / "models" / f"pair{index // 2:03}{'ab'[index % 2]}.safetensors"


def stored_spec(spec: ModelSpec, metadata: Mapping[str, str]) -> ModelSpec:
    """A reference's spec, from that of its candidates and what its file says of its outputs."""
    if "task" in metadata:
        return spec.with_task(task_named(metadata["task"]))
    # A file that names no task shows it by its number of classes.
    return spec.changed(classes=()) if metadata.get("classes") == "0" else spec
