"""References taken together: who trained on what, and each one's signal."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from leakgauge.references.building import fit_auxiliary_model
from leakgauge.references.caching import read_cached
from leakgauge.references.folder import DisguisedFolder, ReferenceFolder, reference_count
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.references.reference import Reference
from leakgauge.references.workers import Workers
from leakgauge_models.common import Array, LeakgaugeError, stage
from leakgauge_models.inputs import Disguise
from leakgauge_models.tasks import Disclosure
from leakgauge_models.training import Recipe

_MAX_AUXILIARY_MODELS = 4


@dataclass(frozen=True)
class References:
    """A set of references of any design, which may be empty. Its arrays are [references, N]."""

    models: tuple[Reference, ...] = ()
    workers: Workers = field(default_factory=Workers)
    pairs: int = 0  # as loaded, whatever the folder has since been given or a rehearsal leaves out
    base: PretrainedModel | None = None  # it is not among `models`, and may be here without them
    guiding_rounds: frozenset[int] = frozenset()  # those that a disguise was crafted on

    @classmethod
    def load(
        cls,
        folder: ReferenceFolder,
        disclosure: Disclosure | None = None,
        pairs: int | None = None,
        workers: Workers | None = None,
    ) -> "References":
        """Opens the first `pairs` of a folder's references, to answer under a target's policy."""
        pairs = pairs or folder.manifest.pairs
        workers = workers or Workers()
        disclosure = disclosure or Disclosure()
        count = reference_count(folder.manifest.design, pairs)
        # An audit loads them for each of its runs, which is quick unless the outputs are large.
        with stage("Loading the references", workers.progress, announced=False):
            models = tuple(Reference(folder, index, disclosure) for index in range(count))
            _require_whole_rounds(models, folder)
            _require_different_answers(models, folder)
        return cls(models, workers, pairs)

    def __len__(self) -> int:
        return len(self.models)

    def queried_as(self, disguise: Disguise | None, repeats: int, seed: int) -> "References":
        """The same models, given the altered inputs and the repeats that the target will get."""
        folder = DisguisedFolder(self.folder, disguise, seed) if disguise else self.folder
        return self.queried_on(folder, repeats)

    def queried_on(self, folder: ReferenceFolder, repeats: int) -> "References":
        """The same models, given the records of a disguised folder."""
        models = (Reference(folder, old.index, old.disclosure, repeats) for old in self.models)
        return replace(self, models=tuple(models))

    def with_base(self, base: PretrainedModel | None) -> "References":
        return replace(self, base=base)

    def without_round_of(self, model: Reference) -> "References":
        """The references that may score and rank while `model` plays the target."""
        others = tuple(other for other in self.models if other.round != model.round)
        return replace(self, models=others)

    @property
    def folder(self) -> ReferenceFolder:
        return self.models[0].folder

    @property
    def stand_ins(self) -> tuple[Reference, ...]:
        """Those that may play the target. A crafted record suits its guides better than others."""
        return tuple(model for model in self.models if model.round not in self.guiding_rounds)

    @property
    def rounds(self) -> int:
        return len({model.round for model in self.models})

    @cached_property
    def have_gradients(self) -> bool:
        try:
            return "gradient" in self.models[0].load().endpoints
        except LeakgaugeError:  # they could not be stored
            return False

    @cached_property
    def trained(self) -> Array:
        """The membership matrix: true where a reference is IN for a record."""
        return np.stack([model.trained for model in self.models])

    @property
    def losses(self) -> Array:
        return np.stack([model.losses for model in self.models])

    @property
    def signals(self) -> Array:
        """Each reference's signal for each candidate, [references, N]."""
        return np.stack([model.all_signals for model in self.models])

    def signals_at(self, rows: Array) -> Array:
        """The same for some candidates, [references, rows]. Under a disguise, that costs less."""
        return np.stack([model.signals_at(rows) for model in self.models])

    @property
    def are_sampled(self) -> bool:
        """Whether they should be run only on the candidates that are needed."""
        return bool(self.models) and len(self.folder.pooled_rows) < len(self.folder.candidates)

    @property
    def recipe(self) -> Recipe | None:
        """Their recipe, if they are built-in networks."""
        stored = self.folder.manifest.recipe
        return stored if isinstance(stored, Recipe) else None

    @cached_property
    def signal_limit(self) -> float:
        """The size to which signals are clipped. A built-in network's never need it."""
        if self.recipe:
            return np.inf
        first = self.models[0]
        return first.task.signal_limit(self.signals_at(self.folder.pooled_rows), first.disclosure)

    def auxiliary_model_losses(self) -> Array:
        """Losses [models, N] of models that train, on first use, on the auxiliary data alone."""
        recipe = self.recipe
        assert recipe is not None
        count = min(self.pairs, _MAX_AUXILIARY_MODELS)
        files = [self.folder.auxiliary_model_file(index) for index in range(count)]
        if missing := [index for index, file in enumerate(files) if not read_cached(file)]:
            tasks = [partial(fit_auxiliary_model, recipe, index) for index in missing]
            workers = replace(self.workers, uses_gpu=True)
            title = "Models of the auxiliary data"
            workers.run(title, self.folder.path, tasks, recipe.total_epochs)
        return np.stack([read_cached(file)["losses"] for file in files])


def _require_whole_rounds(models: tuple[Reference, ...], folder: ReferenceFolder) -> None:
    for number in range(models[-1].round + 1):
        together = [model for model in models if model.round == number]
        if not folder.manifest.design.is_round(np.stack([model.trained for model in together])):
            raise LeakgaugeError(
                f"{folder.model_file(together[-1].index)} does not complement its partners. "
                "Delete them, and run `leakgauge rank` again."
            )


def _require_different_answers(models: tuple[Reference, ...], folder: ReferenceFolder) -> None:
    if all(model.answers_like(models[0]) for model in models[1:]):
        raise LeakgaugeError(
            f"The references in {folder.path} all give the same answers, though they were "
            "trained on different records. Their training does not learn from its data, as "
            "when it returns a model that is already fitted. Give a --trainer that fits anew."
        )


def sum_where(values: Array, side: Array) -> Array:
    """Sums finite values in the references' order, so that no rounding depends on layout."""
    values, side = np.ascontiguousarray(values), np.ascontiguousarray(side)
    return np.asarray(np.einsum("mn,mn->n", values, side))


def mean_where(values: Array, side: Array) -> Array:
    """Each record's mean over the references in the mask `side`. Both are [references, records]."""
    counts = side.sum(axis=0)
    if not counts.all():
        raise LeakgaugeError("This needs each record IN some reference, and OUT of another.")
    return np.asarray(sum_where(values, side) / counts)
