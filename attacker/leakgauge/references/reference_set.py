"""References taken together: who trained on what, and each one's signal."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leakgauge.references.cache import read_cached
from leakgauge.references.fitting import fit_auxiliary_model
from leakgauge.references.folder import ReferenceFolder
from leakgauge.references.reference import Reference
from leakgauge.references.workers import Workers
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.training.recipe import Recipe

_MAX_AUXILIARY_MODELS = 4


@dataclass(frozen=True)
class References:
    folder: ReferenceFolder
    models: tuple[Reference, ...]
    workers: Workers
    pairs: int  # as loaded, whatever the folder has since been given or a rehearsal leaves out

    @classmethod
    def load(
        cls,
        folder: ReferenceFolder,
        disclosure: Disclosure | None = None,
        pairs: int | None = None,
        workers: Workers | None = None,
    ) -> "References":
        indexes = range(2 * (pairs or folder.manifest.pairs))
        models = tuple(Reference(folder, index, disclosure or Disclosure()) for index in indexes)
        for first, partner in zip(models[::2], models[1::2], strict=True):
            if (first.trained == partner.trained).any():
                raise LeakgaugeError(
                    f"{folder.model_file(partner.index)} does not complement its partner. "
                    "Delete both, and run `leakgauge rank` again."
                )
        if all(model.answers_like(models[0]) for model in models[1:]):
            raise LeakgaugeError(
                f"The references in {folder.path} all give the same answers, though they were "
                "trained on different records. Their training does not learn from its data, as "
                "when it returns a model that is already fitted. Give a --trainer that fits anew."
            )
        return cls(folder, models, workers or Workers(), len(models) // 2)

    def without_pair_of(self, model: Reference) -> "References":
        others = tuple(other for other in self.models if other.index // 2 != model.index // 2)
        return replace(self, models=others)

    @cached_property
    def trained(self) -> Array:
        """[references, N]: true where a reference is IN."""
        return np.stack([model.trained for model in self.models])

    @property
    def losses(self) -> Array:
        return np.stack([model.losses for model in self.models])

    @property
    def confidences(self) -> Array:
        return np.stack([model.confidences for model in self.models])

    @property
    def recipe(self) -> Recipe | None:
        """None where they were made with --like or --trainer."""
        stored = self.folder.manifest.recipe
        return stored if isinstance(stored, Recipe) else None

    @cached_property
    def confidence_limit(self) -> float:
        """A bound on |φ|, half a step past the owner's models' most confident output short of 1.

        A forest's votes move in steps. Its 0, floored as a float's, would dwarf all the others.
        """
        if self.recipe is not None:
            return np.inf
        sizes = np.abs(self.confidences)
        floored = sizes > -np.log(self.models[0].disclosure.floor) - 0.1
        return float(sizes[~floored].max(initial=0) + np.log(2)) if floored.any() else np.inf

    def auxiliary_model_losses(self) -> Array:
        """[models, N], from models trained on the auxiliary data alone, on first use."""
        count = min(self.pairs, _MAX_AUXILIARY_MODELS)
        files = [*map(self.folder.auxiliary_model_file, range(count))]
        tasks = [
            partial(fit_auxiliary_model, n) for n, file in enumerate(files) if not read_cached(file)
        ]
        if tasks and self.recipe:
            title = "Models of the auxiliary data"
            self.workers.run(title, self.folder.path, tasks, self.recipe.epochs)
        return np.stack([read_cached(file)["losses"] for file in files])


def in_and_out(values: Array, trained: Array) -> tuple[Array, Array]:
    """[references, records] to each record's IN and OUT values, both [pairs, records]."""
    first, second, first_is_in = values[::2], values[1::2], trained[::2]
    return np.where(first_is_in, first, second), np.where(first_is_in, second, first)
