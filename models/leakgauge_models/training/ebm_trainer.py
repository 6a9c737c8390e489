"""Training a differentially private EBM, in place of a table's estimator or Booster."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from leakgauge_models.common import Array, Settings, digest, optional_module
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.layout import Layout
from leakgauge_models.runtimes.estimators.private_ebms import PrivateEbmRuntime, with_training_note
from leakgauge_models.tasks import Regression
from leakgauge_models.training.clone_trainer import CloneTrainer
from leakgauge_models.training.ebm_budget import interpret_budget
from leakgauge_models.training.ebm_fitting import private_ebm
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.privacy import Epsilon, Privacy
from leakgauge_models.training.progress import Progress
from leakgauge_models.training.public_facts import require_public_classes
from leakgauge_models.training.public_tables import PublicTable, require_public_types

_BIN_SHARE = 0.2  # of the budget, which is spent on how many records each bin has


class EbmSettings(Settings):
    """The guarantee of the whole model, and interpret's own settings for each of its EBMs."""

    epsilon: Epsilon
    delta: float = Field(gt=0, lt=1)
    max_bins: int = Field(ge=3, le=1024)
    max_rounds: int = Field(ge=1, le=10_000)
    learning_rate: float = Field(gt=0)


@dataclass(frozen=True)
class PrivateEbmTrainer(ExternalTrainer):
    """Its `changes` are all of the `EbmSettings`.

    All its models have the same `public` bins, whichever records they train on. So references
    differ from the written model only in their records and their noise.
    """

    public: PublicTable
    # The owner's trainer. It is asked only how her model reads columns and labels.
    replaced: CloneTrainer

    @classmethod
    def in_place_of(
        cls, replaced: CloneTrainer, public: PublicTable, settings: Mapping[str, Any]
    ) -> Self:
        depends_on = digest(replaced.recipe.depends_on, public.model_dump(), dict(settings))
        recipe = replaced.recipe.changed(name="a private EBM", depends_on=depends_on)
        options = replaced.options.model_copy(update={"outputs": None, "output": None})
        return cls(replaced.source, recipe, options, public, replaced, changes=settings)

    def __str__(self) -> str:
        return f"that are private EBMs at {self.privacy}"

    @property
    def privacy(self) -> Privacy:
        return Privacy(epsilon=self.changes["epsilon"], delta=self.changes["delta"])

    @property
    def interpret_settings(self) -> dict[str, Any]:
        """The arguments of interpret's classifier, with each EBM's share of the budget."""
        return dict(self.changes) | interpret_budget(self.privacy, self.public.models, _BIN_SHARE)

    @property
    def uses_gpu(self) -> bool:
        return False

    @property
    def schema(self) -> TableSchema | None:
        return self.replaced.schema

    def with_copies(self, folder: Path) -> Self:
        return replace(super().with_copies(folder), replaced=self.replaced.with_copies(folder))

    def load(self) -> type[PrivateEbmRuntime]:
        optional_module("interpret.privacy", "interpret")
        return PrivateEbmRuntime

    def warm_up(self) -> None:
        self.load()

    def require_trainable(self, data: Dataset) -> None:
        super().require_trainable(data)
        self.load()
        optional_module("skops", "interpret")

    def require_releasable(self, candidates: Dataset, member: Array) -> None:
        if member.all():
            return  # it trains a written model again, whose types and classes stay as they are
        require_public_types(in_model_order(candidates, self.public.columns), member)
        if self.public.classes is not None:
            require_public_classes(candidates, member)

    def train(self, data: Dataset, layout: Layout, seed: int, progress: Progress) -> Any:
        ordered = in_model_order(data, self.public.columns)
        x = cells.as_argument(ordered.x, ordered.column_types if self.public.columns else None)
        if self.public.classes is None:
            y = Regression.training_labels(data)
        else:
            y = self.replaced.as_fitted(data).y
        # With no seed, interpret draws every number from the system's own source of randomness.
        noise_seed = None if self.is_secret else seed
        model = private_ebm(x, y, self.public, self.interpret_settings, noise_seed)
        return with_training_note(model, self.public.model_dump(), dict(self.changes))


def in_model_order(data: Dataset, columns: tuple[str, ...] | None) -> Dataset:
    """Gives the records with the model's own columns, where both it and they name any."""
    if not (data.columns and columns):
        return data
    return data.shaped_for(data.bare_spec.changed(columns=columns), "The model")


def as_noted(trainer: CloneTrainer) -> ExternalTrainer:
    """Gives a private EBM's own trainer in place of its clones', which would have no noise."""
    runtime = trainer.load()
    if not isinstance(runtime, PrivateEbmRuntime):
        return trainer
    public = PublicTable.checked(runtime.public)
    settings = EbmSettings.checked(runtime.training_settings)
    return PrivateEbmTrainer.in_place_of(trainer, public, settings.model_dump())
