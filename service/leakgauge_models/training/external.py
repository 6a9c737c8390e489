"""Trainers that use the owner's own model or code."""

import inspect
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from numpy.random import Generator

from leakgauge_models.common import (
    Array,
    digest,
    file_digest,
    joined,
    read_arrays,
    replacing,
    write_arrays,
)
from leakgauge_models.common.errors import LeakgaugeError, describe
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.common.settings import Settings
from leakgauge_models.common.spelling import as_values
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.layout import Layout, Pixels
from leakgauge_models.runtimes import ModelOptions, Runtime, open_runtime, runtime_of
from leakgauge_models.runtimes.adapter import Aligned, ModelAdapter
from leakgauge_models.runtimes.base import TaskName
from leakgauge_models.runtimes.user_code import import_function, is_signal
from leakgauge_models.tasks import Classification, LanguageModelling, Model, OutputKind, Regression
from leakgauge_models.tasks.class_outputs import usual_classes
from leakgauge_models.training.base import Step, Trained, Trainer
from leakgauge_models.training.privacy import Privacy
from leakgauge_proto.calls import is_url

_WITHOUT_CLONES = "Give your training code with --trainer, or audit with --pairs 0."


class Reading(Settings):
    """The model options that its models need, since they do not say these of themselves."""

    task: TaskName | None = None
    classes: tuple[str, ...] | None = None
    outputs: OutputKind | None = None
    output: str | None = None


class ExternalRecipe(Settings):
    """What a folder records of such a trainer. Nothing is imported or loaded by this name."""

    kind: Literal["like", "trainer"]
    name: str
    fingerprint: str
    pixels: Pixels
    # A hash of what else decides the models: imported files, settings that a function chose,
    # column types. "" if nothing does, and None in a folder that did not record it.
    depends_on: str | None = None
    # Where an estimator was fitted on codes: the label that each code stands for.
    meanings: tuple[tuple[str, str], ...] = ()
    reading: Reading | None = None

    @property
    def options(self) -> ModelOptions:
        return ModelOptions(**vars(self.pixels), **vars(self.reading or Reading()))

    def matches(self, stored: object) -> bool:
        """Whether models that were stored under that recipe are known to be this one's."""
        return isinstance(stored, ExternalRecipe) and self == stored.changed(
            depends_on=stored.depends_on or ""
        )

    def may_match(self, stored: object) -> bool:
        """Whether all that was recorded of them fits."""
        return self.matches(stored) or stored == self.model_copy(update={"depends_on": None})

    def model_of(self, runtime: Runtime, candidates: Dataset) -> Aligned:
        own = ModelAdapter(runtime, self.options, candidates)
        return Aligned(own, candidates.spec, dict(self.meanings))

    def load_model(self, file: Path, candidates: Dataset) -> Model:
        """The model that was stored beside a reference's file."""
        if not (suffix := read_arrays(file, "signals.trained")[1].get("runtime")):
            raise LeakgaugeError(
                f"The models of {self.name} could not be stored without a pickle, or were too "
                "large, so these references cannot be searched or run on new inputs. Use a "
                "one-query method, on the records as they are."
            )
        return self.model_of(open_runtime(file.with_suffix(suffix), self.options), candidates)


@dataclass(frozen=True)
class ExternalTrainer(Trainer):
    recipe: ExternalRecipe
    options: ModelOptions
    changes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def privacy(self) -> Privacy | None:
        given = {key: value for key, value in self.changes.items() if key in Privacy.model_fields}
        return Privacy(**given) if given else None

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        recipe = self.recipe.changed(depends_on=digest(self.recipe.depends_on, settings))
        return replace(self, recipe=recipe, changes=settings) if settings else self

    @abstractmethod
    def load(self) -> Any:
        """Loads what `source` names."""

    @abstractmethod
    def train(self, data: Dataset, layout: Layout, seed: int) -> Any:
        """Runs the owner's training, and gives the object that it returns."""

    def recipe_for(self, candidates: Dataset) -> ExternalRecipe:
        # Dates and dates as text are the same cells, and make different models.
        types = candidates.column_types.items()
        special = {name: each.model_dump() for name, each in types if each and not each.is_plain}
        if not special:
            return self.recipe
        return self.recipe.changed(depends_on=digest(self.recipe.depends_on, special))

    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        model = self.train_model(candidates, candidates.take(rows), int(random.integers(2**31)))
        outputs = joined([model.predict(batch) for batch in candidates.batches(8192)])
        step()

        def save(file: Path, arrays: Mapping[str, Array], **metadata: str) -> None:
            stored = {"runtime": _saved(model.own, file), "classes": str(len(model.spec.classes))}
            stored |= {"task": model.own.task.name}
            write_arrays(file, arrays, columns="by name", **stored, **metadata)

        return Trained({"logits": outputs}, save)

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        started = time.perf_counter()
        model = self.train_model(candidates, sample, 0)
        fitted = time.perf_counter()
        asked = len(model.predict(sample.inputs(slice(1000))))
        return fitted - started, (time.perf_counter() - fitted) / asked

    def train_model(self, candidates: Dataset, data: Dataset, seed: int) -> Aligned:
        """Trains one model. `seed` reaches the global generators too, for code that takes none."""
        name, layout = self.recipe.name, Layout.between(data.x.shape[1:], None, self.options)
        self.load()  # first, since importing a file may seed the generators
        try:
            with preserving_generators(seed % 2**32), warnings.catch_warnings(action="ignore"):
                if (model := self.train(data, layout, seed)) is None:
                    raise LeakgaugeError(f"{name} must return the model that it trains.")
                runtime = runtime_of(model, self.options.of_text())
        except (Exception, SystemExit) as error:
            if isinstance(error, LeakgaugeError) or is_signal(error):
                raise
            message = f"Training a reference with {name} failed: {describe(error)}"
            if isinstance(self, CloneTrainer):
                sentence = message.rstrip(".")  # a library's error may or may not end in a stop
                message = f"{sentence}. {_WITHOUT_CLONES}"
            raise LeakgaugeError(message) from None
        return self.recipe.model_of(runtime, candidates)


class FunctionTrainer(ExternalTrainer):
    """Calls the owner's function(x, y), with `seed` too if it takes one."""

    @classmethod
    def of(cls, source: str, options: ModelOptions) -> Self:
        function = import_function(source)
        fingerprint = digest(function.file_hash, source.rpartition(":")[2])
        recipe = _recipe("trainer", source, fingerprint, [function.imports_hash], options)
        if options.task in (Regression.name, LanguageModelling.name):
            recipe = recipe.changed(reading=Reading(task=options.task))
        return cls(source, recipe, options)

    def __str__(self) -> str:
        return f"trained by {self.recipe.name}{_with(self.changes)}"

    @property
    def schema(self) -> TableSchema | None:
        is_language_model = self.recipe.options.task == LanguageModelling.name
        return UNLABELLED_TEXTS if is_language_model else None

    @property
    def keywords(self) -> dict[str, Any]:
        """The function's parameters that have defaults, with those."""
        named = inspect.signature(self.load()).parameters.values()
        return {each.name: each.default for each in named if each.default is not each.empty}

    def load(self) -> Callable[..., Any]:
        return import_function(self.source).call

    def train(self, data: Dataset, layout: Layout, seed: int) -> Any:
        x = cells.as_argument(layout.to_native(data.inputs()), data.column_types)
        extra = (
            {"seed": seed % 2**31}
            if "seed" in inspect.signature(call := self.load()).parameters
            else {}
        )
        return call(x, as_values(data.classes)[data.y], **extra, **self.changes)


class CloneTrainer(ExternalTrainer):
    """Trains clones of the owner's model, in the way that its format has."""

    @classmethod
    def of(cls, source: str, options: ModelOptions) -> Self:
        runtime = _original(source, options, object())
        parts = ["retrains fitted parts"] * bool(runtime.clone_note)
        if not Path(source).expanduser().exists():
            # A function may return another estimator tomorrow, from a file that has not changed.
            parts += [import_function(source).imports_hash, runtime.settings_hash()]
        recipe = _recipe("like", source, runtime.fingerprint, parts, options, runtime)
        return cls(source, recipe, options)

    @classmethod
    def of_object(cls, model: Any, folder: Path, options: ModelOptions) -> Self:
        """Clones a model in memory. Workers load it from a pickle, which goes in `folder`."""
        name, runtime = type(model).__name__, runtime_of(model, options)
        try:
            path = pickled(model, folder)
            settings = runtime.settings_hash()
        except Exception as error:
            raise LeakgaugeError(
                f"This estimator cannot be cloned to train references: {describe(error)} "
                f"{_WITHOUT_CLONES}"
            ) from None
        parts = [file_digest(path)] * bool(runtime.clone_note)
        recipe = _recipe("like", name, settings, parts, options, runtime)
        return cls(str(path), recipe, options.changed(allow_pickle=True))

    def __str__(self) -> str:
        return f"cloned from {self.recipe.name}{_with(self.changes)}{self.load().clone_note}"

    @property
    def privacy(self) -> None:
        return None  # an estimator's `epsilon` is another thing

    @property
    def schema(self) -> TableSchema | None:
        return self.load().schema

    @property
    def assumptions(self) -> list[str]:
        return self.load().clone_assumptions

    def load(self) -> Runtime:
        return _original(self.source, self.options, self.recipe).with_changes(self.changes)

    def as_fitted(self, data: Dataset) -> Dataset:
        """The records with the model's own classes, in its order."""
        original = self.load()
        if self.recipe.meanings:
            codes, labels = zip(*self.recipe.meanings, strict=True)
            return replace(data.labelled_as(labels, "the model's"), classes=codes)
        if _numbers_its_classes(original):
            classes = self.recipe.options.classes or usual_classes(original.width, data.classes)
            return data.labelled_as(classes, "the model's")
        return data.labelled_as(original.classes, "the model's") if original.classes else data

    def train(self, data: Dataset, layout: Layout, seed: int) -> Any:
        data, original = self.as_fitted(data), self.load()
        original.learn_columns(data)
        spec = data.kind.spec.changed(columns=data.columns and original.columns)
        return original.fit_clone(data.shaped_for(spec, self.recipe.name), layout, seed)


def _with(changes: Mapping[str, Any]) -> str:
    return f", with {', '.join(f'{k}={v!r}' for k, v in changes.items())}" * bool(changes)


def pickled(model: Any, folder: Path) -> Path:
    """Writes a model in memory where workers can load it."""
    import cloudpickle

    (path := folder / f"{type(model).__name__}.pkl").write_bytes(cloudpickle.dumps(model))
    return path


def _numbers_its_classes(runtime: Runtime) -> bool:
    return runtime.task is Classification and bool(runtime.width) and not runtime.classes


def _recipe(
    kind: Any,
    source: str,
    fingerprint: str,
    parts: list[str],
    options: ModelOptions,
    original: Runtime | None = None,
) -> ExternalRecipe:
    codes, given = (original and original.classes) or (), options.classes or ()
    is_numbered = original is not None and _numbers_its_classes(original)
    renamed = len(codes) == len(given) and set(codes) != set(given)
    return ExternalRecipe(
        kind=kind,
        name=Path(source).name,
        fingerprint=fingerprint,
        pixels=options.of_pixels(),
        depends_on=digest(parts) if any(parts) else "",
        meanings=tuple(zip(codes, given, strict=True)) if renamed else (),
        reading=Reading(task="classification", classes=options.classes) if is_numbered else None,
    )


def _saved(model: ModelAdapter, stem: Path) -> str:
    """Saves a model beside `stem` if that takes no pickle, and gives the file's suffix or ""."""
    # Only searches and extra views need the model again, so its outputs are still of use.
    if suffix := model.runtime.saved_suffix:
        with suppress(Exception), replacing(stem.with_suffix(suffix)) as scratch:
            model.runtime.save(scratch, model.native(model.example)[0])
            return suffix
    return ""


@lru_cache(maxsize=1)
def _opened(source: str, options: ModelOptions, state: object) -> Runtime:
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
