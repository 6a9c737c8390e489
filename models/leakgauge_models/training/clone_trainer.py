"""Training clones of the owner's estimator or Booster."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from leakgauge_models.common import file_digest
from leakgauge_models.common.errors import LeakgaugeError, as_sentence, describe
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.inputs.layout import Layout
from leakgauge_models.runtimes import ModelOptions, Runtime, open_runtime, runtime_of
from leakgauge_models.runtimes.user_code import import_function
from leakgauge_models.tasks.class_outputs import usual_classes
from leakgauge_models.training.external import (
    ExternalTrainer,
    changes_in_words,
    curve_in_words,
    distillation_in_words,
    pickled,
)
from leakgauge_models.training.external_recipe import make_recipe, numbers_its_classes
from leakgauge_models.training.progress import Progress
from leakgauge_models.training.training_notes import OUTDATED, TrainingNote, require_no_noted_part
from leakgauge_proto.calls import is_url

_WITHOUT_CLONES = "Give your training code with --trainer, or audit with --pairs 0."
_DEVICE_SETTINGS = "device", "device_type", "task_type"  # of XGBoost, LightGBM and CatBoost


@dataclass(frozen=True)
class CloneTrainer(ExternalTrainer):
    """Trains clones of the owner's model, in the way that its format has."""

    # Of a model that `harden` wrote.
    had_curve: bool = field(default=False, kw_only=True)
    has_outdated_note: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, source: str, options: ModelOptions) -> Self:
        """Clones the model that a file holds, or that module:function returns."""
        runtime = _original(source, options, object())
        parts = []
        if runtime.clone_note:
            parts.append("retrains fitted parts")
        if not Path(source).expanduser().exists():
            # A function may return another estimator tomorrow, from a file that has not changed.
            parts += [import_function(source).imports_hash, runtime.settings_hash()]
        recipe = make_recipe("like", source, runtime.fingerprint, parts, options, runtime)
        return cls(source, recipe, options)._following_note(runtime)

    @classmethod
    def of_object(cls, model: Any, folder: Path, options: ModelOptions) -> Self:
        """Clones a model in memory. Workers load it from a pickle, which goes in `folder`."""
        name = type(model).__name__
        runtime = runtime_of(model, options)
        try:
            path = pickled(model, folder)
            settings = runtime.settings_hash()
        except Exception as error:
            raise LeakgaugeError(
                "This estimator cannot be cloned to train references: "
                f"{as_sentence(describe(error))} {_WITHOUT_CLONES}"
            ) from None
        parts = []
        if runtime.clone_note:
            parts.append(file_digest(path))
        recipe = make_recipe("like", name, settings, parts, options, runtime)
        return cls(str(path), recipe, options.changed(allow_pickle=True))._following_note(runtime)

    def _following_note(self, runtime: Runtime) -> Self:
        """Adds the distillation and the curve that the model says it was given."""
        note = TrainingNote.read_from(runtime)
        if note is None or not note.describes(runtime):
            require_no_noted_part(runtime)
            return replace(self, has_outdated_note=note is not None)
        trainer = self.distilled(note.distillation) if note.distillation else self
        curve = note.curve_for(runtime, dict(self.recipe.meanings))
        return replace(trainer.calibrated(curve), had_curve=curve is not None)

    def __str__(self) -> str:
        changes = changes_in_words(self.changes) + distillation_in_words(self.distillation)
        note = self.load().clone_note
        return f"cloned from {self.recipe.name}{changes}{note}{curve_in_words(self.curve)}"

    @property
    def calibration_floor(self) -> float | None:
        # A second curve would take the place of the first, whose answers it was fitted to.
        return None if self.curve else self.load().calibration_floor

    @property
    def curve_wrapper(self) -> str:
        return self.load().curve_wrapper if self.curve else ""

    @property
    def uses_gpu(self) -> bool:
        settings = self.load().settings()
        devices = (str(settings.get(name)).lower() for name in _DEVICE_SETTINGS)
        return any(device.startswith(("cuda", "gpu")) for device in devices)

    @property
    def privacy(self) -> None:
        return None  # an estimator's `epsilon` is another thing

    @property
    def schema(self) -> TableSchema | None:
        return self.load().schema

    @property
    def assumptions(self) -> list[str]:
        assumed = self.load().clone_assumptions
        return [OUTDATED, *assumed] if self.has_outdated_note else assumed

    def load(self) -> Runtime:
        original = _original(self.source, self.options, self.recipe)
        if self.had_curve:
            original = original.without_curve()
        return original.with_changes(self.changes, is_student=bool(self.distillation))

    def warm_up(self) -> None:
        self.load()

    def as_fitted(self, data: Dataset) -> Dataset:
        """Returns the records with the model's own classes, in its order."""
        original = self.load()
        if self.recipe.meanings:
            codes, labels = zip(*self.recipe.meanings, strict=True)
            return replace(data.labelled_as(labels, "the model's"), classes=codes)
        if numbers_its_classes(original):
            classes = self.recipe.options.classes or usual_classes(original.width, data.classes)
            return data.labelled_as(classes, "the model's")
        return data.labelled_as(original.classes, "the model's") if original.classes else data

    def train(self, data: Dataset, layout: Layout, seed: int, progress: Progress) -> Any:
        data = self.as_fitted(data)
        original = self.load()
        original.learn_columns(data)
        spec = data.bare_spec
        if data.columns and original.columns:
            spec = spec.changed(columns=original.columns)
        return original.fit_clone(data.shaped_for(spec, self.recipe.name), layout, seed)

    def _advice(self, data: Dataset) -> list[str]:
        if causes := super()._advice(data):
            return [*causes, "Give such an estimator with --like, or audit with --pairs 0."]
        return [_WITHOUT_CLONES]


@lru_cache(maxsize=1)
def _opened(source: str, options: ModelOptions, state: object) -> Runtime:
    """Opens the model, and does so again only for another `state`."""
    return open_runtime(source, options)


def _original(source: str, options: ModelOptions, call_key: object) -> Runtime:
    """Loads the model to clone: a file again when it changes, a function when the key does."""
    path = Path(source).expanduser()
    is_file = not is_url(source) and path.is_file()
    runtime = _opened(source, options, path.stat().st_mtime_ns if is_file else call_key)
    if not runtime.can_clone:
        raise LeakgaugeError(
            f"--like clones an estimator or a Booster, and {source} is neither. "
            "Give --trainer module:function, or --arch."
        )
    return runtime
