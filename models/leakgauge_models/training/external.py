"""What all trainers that use the owner's own model or code share."""

import time
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from leakgauge_models.common import Array, digest, joined, replacing, rng_for, write_arrays
from leakgauge_models.common.errors import LeakgaugeError, as_sentence, describe
from leakgauge_models.common.seeds import preserving_generators, secret_generators
from leakgauge_models.common.storage import write_bytes
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.layout import Layout
from leakgauge_models.runtimes import ModelOptions, runtime_of
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.runtimes.own_labels import own_decisions
from leakgauge_models.runtimes.user_code import is_signal
from leakgauge_models.tasks import Model
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.base import Trained, Trainer
from leakgauge_models.training.calibrated_models import with_curve
from leakgauge_models.training.distillation import Distillation, Lessons, lessons
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.progress import (
    Progress,
    Step,
    StepCounter,
    ignore_progress,
    report_part,
)
from leakgauge_models.training.table_teachers import table_teacher

_FEW_IN_A_CLASS = 10


@dataclass(frozen=True)
class ExternalTrainer(Trainer):
    """A subclass writes `load` and `train`. This class seeds, runs and stores what they make."""

    recipe: ExternalRecipe
    options: ModelOptions
    # The settings that `with_settings` has changed.
    changes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    is_secret: bool = field(default=False, kw_only=True)  # then no seed decides its noise
    calibration: Curve | None = field(default=None, kw_only=True)  # which `calibrated` gave it
    distilling: Distillation | None = field(default=None, kw_only=True)  # and `distilled`

    @property
    def privacy(self) -> Privacy | None:
        stated = {key: value for key, value in self.changes.items() if key in Privacy.model_fields}
        return Privacy(**stated) if stated else None

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        if not settings:
            return self
        depends_on = digest(self.recipe.depends_on, settings)
        if "epsilon" in settings:
            # A stored model that lacks this has a weaker guarantee, and must not pass for the same.
            depends_on = digest(depends_on, "secret noise and a public start")
        recipe = self.recipe.changed(depends_on=depends_on)
        # A curve suits only the settings that it was fitted for.
        return replace(self, recipe=recipe, changes=settings, calibration=None)

    @property
    def distillation(self) -> Distillation | None:
        return self.distilling

    def distilled(self, distillation: Distillation | None) -> Self:
        return replace(self, distilling=distillation, calibration=None)

    @property
    def curve(self) -> Curve | None:
        return self.calibration

    def calibrated(self, curve: Curve | None) -> Self:
        return replace(self, calibration=curve)

    @abstractmethod
    def load(self) -> Any:
        """Loads what `source` names."""

    @abstractmethod
    def train(self, data: Dataset, layout: Layout, seed: int, progress: Progress) -> Any:
        """Trains one model, and returns an object that `runtime_of` takes.

        A trainer that runs its own loop tells `progress` how far it has come, and sets `steps`.
        """

    def train_student(self, lessons: Lessons, layout: Layout, seed: int, progress: Progress) -> Any:
        """Trains one model on new records. Their drawn labels suit any model that can be fitted."""
        return self.train(lessons.records, layout, seed, progress)

    def recipe_for(self, candidates: Dataset) -> ExternalRecipe:
        # Dates and dates as text are the same cells, and make different models.
        types = candidates.column_types.items()
        special = {
            name: column_type.model_dump()
            for name, column_type in types
            if column_type and not column_type.is_plain
        }
        recipe = self.recipe
        steps = [step.model_dump() for step in (self.distillation, self.curve) if step]
        for part in (special, *steps):
            if part:
                recipe = recipe.changed(depends_on=digest(recipe.depends_on, part))
        return recipe

    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        counter = StepCounter(step, self.steps)
        seed = int(random.integers(2**31))
        model = self.train_model(candidates, candidates.take(rows), seed, counter.reach)
        outputs = joined([model.predict(batch) for batch in candidates.batches(8192)])
        counter.finish()

        def save(file: Path, arrays: Mapping[str, Array], **metadata: str) -> None:
            write_arrays(
                file,
                arrays,
                columns="by name",
                runtime=_save_beside(model.adapter, file),
                classes=str(len(model.spec.classes)),
                task=model.adapter.task.name,
                **metadata,
            )

        return Trained({"logits": outputs}, save, lambda: own_decisions(model, candidates), model)

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        started = time.perf_counter()
        model = self.train_model(candidates, sample, 0)
        fitted = time.perf_counter()
        asked = len(model.predict(sample.inputs(slice(1000))))
        return fitted - started, (time.perf_counter() - fitted) / asked

    def train_model(
        self, candidates: Dataset, data: Dataset, seed: int, progress: Progress = ignore_progress
    ) -> Aligned:
        """Trains one model on `data`, and lines it up with the candidates.

        `seed` reaches the global generators too, for code that takes none.
        """
        name = self.recipe.name
        layout = Layout.between(data.x.shape[1:], None, self.options)
        self.load()  # first, since importing a file may seed the generators
        generators = secret_generators() if self.is_secret else preserving_generators(seed % 2**32)
        try:
            with generators, warnings.catch_warnings(action="ignore"):
                if self.distillation:
                    model = self._distil(candidates, data, layout, seed, progress)
                else:
                    model = self.train(data, layout, seed, progress)
                if model is None:
                    raise LeakgaugeError(f"{name} must return the model that it trains.")
                runtime = runtime_of(model, self.options.shared_with_base())
        except (Exception, SystemExit) as error:
            if isinstance(error, LeakgaugeError) or is_signal(error):
                raise
            what = "the new model" if self.is_secret else "a reference"
            message = as_sentence(f"Training {what} with {name} failed: {describe(error)}")
            raise LeakgaugeError(" ".join([message, *self._advice(data)])) from None
        if self.curve:
            uncalibrated = self.recipe.model_of(runtime, candidates).adapter
            runtime = with_curve(uncalibrated, self.curve, dict(self.recipe.meanings))
        return self.recipe.model_of(runtime, candidates)

    @property
    def _teacher(self) -> Self:
        """The trainer of teachers that are clones."""
        return self.distilled(None)

    def _distil(
        self, candidates: Dataset, data: Dataset, layout: Layout, seed: int, progress: Progress
    ) -> Any:
        """Trains the teachers on `data`, and the student on what they say of new records."""
        distillation = self.distillation
        assert distillation is not None
        if not data.kind.makes_new_records(data):
            raise LeakgaugeError("Distillation can make no new records from free text.")
        models = distillation.folds + 1
        parts = (partial(report_part, progress, part, models) for part in range(models))

        def teach(taught: Dataset, teacher_seed: int) -> Model:
            part = next(parts)
            if distillation.teachers == "clones":
                return self._teacher.train_model(candidates, taught, teacher_seed, part)
            return table_teacher(distillation, taught, teacher_seed)

        taught = lessons(data, teach, distillation, rng_for(seed, "distillation"))
        return self.train_student(taught, layout, seed, next(parts))

    def _advice(self, data: Dataset) -> list[str]:
        """Names the likely cause of a failure to train on `data`, and the remedy, in sentences."""
        task = self.options.stated_task
        if data.has_measured_labels or (task is not None and task.predicts_numbers):
            return []
        counts = np.unique(data.y, return_counts=True)[1]
        if len(counts) < 2 or counts.min() >= _FEW_IN_A_CLASS:
            return []
        return [
            f"It was given only a part of the records, in which the rarest class has "
            f"{counts.min()}. That may be too few for a step such as oversampling or "
            "cross-validation. If so, train references with fewer neighbours or folds in that step."
        ]


def distillation_in_words(distillation: Distillation | None) -> str:
    """Words a part of a trainer's description."""
    return f", by {distillation}" if distillation else ""


def curve_in_words(curve: Curve | None) -> str:
    """Words the end of a trainer's description. The offsets could show a small class."""
    return ", then calibrated" if curve else ""


def changes_in_words(changes: Mapping[str, Any]) -> str:
    """Words the end of a trainer's description, such as ", with max_depth=3"."""
    if not changes:
        return ""
    return ", with " + ", ".join(f"{name}={value!r}" for name, value in changes.items())


def pickled(model: Any, folder: Path) -> Path:
    """Writes a model in memory where workers can load it."""
    import cloudpickle

    path = folder / f"{type(model).__name__}.pkl"
    write_bytes(path, cloudpickle.dumps(model))
    return path


def _save_beside(model: ModelAdapter, stem: Path) -> str:
    """Saves a model beside `stem` if that takes no pickle, and gives the file's suffix or ""."""
    # Only searches and extra views need the model again, so its outputs are still of use.
    if suffix := model.runtime.saved_suffix:
        with suppress(Exception), replacing(stem.with_suffix(suffix)) as scratch:
            model.runtime.save(scratch, model.native(model.example)[0])
            return suffix
    return ""
