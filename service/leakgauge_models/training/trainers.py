"""References made the owner's way: clones of her estimator, or the work of her function."""

import inspect
import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, Settings, digest
from leakgauge_models.common.errors import describe, optional_module
from leakgauge_models.common.labels import as_values, label_text
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.common.storage import file_digest, replacing
from leakgauge_models.data import Dataset
from leakgauge_models.data.table_options import TableSchema
from leakgauge_models.inputs import ModelSpec, cells
from leakgauge_models.inputs.layout import Layout, Pixels
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.estimators.clones import (
    fit_clone,
    has_fitted_parts,
    keeps_calibration,
    unfitted,
)
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.runtimes.estimators.skops_files import is_built_in
from leakgauge_models.runtimes.formats import open_runtime, runtime_of
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.user_code import import_function, is_signal


class ExternalRecipe(Settings):
    """What a folder records of a Trainer. Nothing is ever imported or loaded by this name."""

    kind: Literal["like", "trainer"]
    name: str
    fingerprint: str
    pixels: Pixels
    # A hash of what else decides the models: imported files, settings that a function chose,
    # column types. "" if nothing does, and None in a folder that did not record it.
    depends_on: str | None = None
    # Where an estimator was fitted on codes: the label that each code stands for.
    meanings: tuple[tuple[str, str], ...] = ()

    def matches(self, stored: object) -> bool:
        """Whether models that were stored under that recipe are known to be this one's."""
        return isinstance(stored, ExternalRecipe) and self == stored.changed(
            depends_on=stored.depends_on or ""
        )

    def may_match(self, stored: object) -> bool:
        """Whether all that was recorded of them fits."""
        return self.matches(stored) or stored == self.model_copy(update={"depends_on": None})

    def model_of(self, runtime: Runtime, candidates: Dataset) -> Aligned:
        options = ModelOptions(**vars(self.pixels))
        return Aligned(
            ModelAdapter(runtime, options, candidates), candidates.spec, dict(self.meanings)
        )


@dataclass(frozen=True)
class Trainer:
    """Small and picklable: each worker loads `source` for itself."""

    recipe: ExternalRecipe
    source: str
    options: ModelOptions

    @classmethod
    def like(cls, source: Path | str, options: ModelOptions) -> "Trainer":
        runtime = _original(str(source), options, object())
        parts = ["retrains fitted parts"] * has_fitted_parts(runtime.estimator)
        if not Path(source).expanduser().is_file():
            # A function may return another estimator tomorrow, from a file that has not changed.
            parts += [import_function(str(source)).imports_hash, _settings_of(runtime.estimator)]
        meanings = _meanings(runtime.estimator, options)
        return cls._of("like", str(source), runtime.fingerprint, parts, options, meanings=meanings)

    @classmethod
    def like_object(cls, estimator: Any, folder: Path, options: ModelOptions) -> "Trainer":
        """For an estimator in memory. Workers load it from a pickle, which goes in `folder`."""
        import cloudpickle

        path, trusting = (
            folder / f"{type(estimator).__name__}.pkl",
            options.changed(allow_pickle=True),
        )
        try:
            path.write_bytes(cloudpickle.dumps(estimator))
            settings = _settings_of(estimator)
        except Exception as error:
            raise LeakgaugeError(
                f"This estimator cannot be cloned to train references: {describe(error)} "
                "Give a trainer."
            ) from None
        parts = [file_digest(path)] * has_fitted_parts(estimator)
        meanings = _meanings(estimator, options)
        trainer = cls._of("like", str(path), settings, parts, trusting, meanings=meanings)
        return replace(trainer, recipe=trainer.recipe.changed(name=path.stem))

    @classmethod
    def by_function(cls, source: str, options: ModelOptions) -> "Trainer":
        function = import_function(source)
        fingerprint = digest(function.file_hash, source.rpartition(":")[2])
        return cls._of("trainer", source, fingerprint, [function.imports_hash], options)

    @classmethod
    def _of(
        cls,
        kind: Any,
        source: str,
        fingerprint: str,
        parts: list[str],
        options: ModelOptions,
        **more: Any,
    ) -> "Trainer":
        recipe = ExternalRecipe(
            kind=kind,
            name=Path(source).name,
            fingerprint=fingerprint,
            pixels=options.of_pixels(),
            depends_on=digest(parts) if any(parts) else "",
            **more,
        )
        return cls(recipe, source, options)

    def recipe_for(self, candidates: Dataset) -> ExternalRecipe:
        """Dates and dates as text are the same cells, and make different models."""
        types = candidates.column_types.items()
        special = {name: each.model_dump() for name, each in types if each and not each.is_plain}
        if not special:
            return self.recipe
        return self.recipe.changed(depends_on=digest(self.recipe.depends_on, special))

    @property
    def schema(self) -> TableSchema | None:
        if self.recipe.kind != "like":
            return None
        return _original(self.source, self.options, self.recipe).schema

    @property
    def remark(self) -> str:
        """What a report must add to "cloned from"."""
        if self.recipe.kind != "like":
            return ""
        estimator = _original(self.source, self.options, self.recipe).estimator
        if keeps_calibration(estimator):
            return ", with the model beneath its calibration curve trained again"
        return ", with its frozen parts trained again" * has_fitted_parts(estimator)

    def fit(self, data: Dataset, seed: int) -> Runtime:
        """`seed` is below 2³¹. It reaches the global generators too, for code that takes none."""
        is_like = self.recipe.kind == "like"
        fit = (
            self._clone_and_fit
            if is_like
            else partial(self._call, import_function(self.source).call)
        )
        try:
            with preserving_generators(seed), warnings.catch_warnings(action="ignore"):
                if (model := fit(data, seed)) is None:
                    raise LeakgaugeError(
                        f"{self.recipe.name} must return the model that it trains."
                    )
                return runtime_of(model, ModelOptions())
        except LeakgaugeError:
            raise
        except (Exception, SystemExit) as error:
            if is_signal(error):
                raise
            raise LeakgaugeError(
                f"Training a reference with {self.recipe.name} failed: {describe(error)}"
            ) from None

    def _clone_and_fit(self, data: Dataset, seed: int) -> Any:
        original = _original(self.source, self.options, self.recipe)
        labels = as_values(data.classes)[data.y]
        if original.classes:
            classes = [label for _, label in self.recipe.meanings] or original.classes
            labels = original.estimator.classes_[data.columns_in(classes, "the model's")]
        if data.columns and not (original.columns or original.tensor):
            x = cells.to_frame(data.x, data.column_types)  # it has not been fitted
        elif data.columns and original.columns:
            named = ModelSpec(shape=(len(original.columns),), classes=(), columns=original.columns)
            data = data.shaped_for(named, self.recipe.name)
            x = original.own_inputs(data.x, data.column_types)
        else:
            x = original.own_inputs(self._native(data), data.column_types)
        return fit_clone(original.estimator, x, labels, seed)

    def _call(self, function: Callable[..., Any], data: Dataset, seed: int) -> Any:
        x = cells.as_argument(self._native(data), data.column_types)
        extra = {"seed": seed} if "seed" in inspect.signature(function).parameters else {}
        return function(x, as_values(data.classes)[data.y], **extra)

    def _native(self, data: Dataset) -> Array:
        return Layout.between(data.x.shape[1:], None, self.options).to_native(data.inputs())


def keep_runtime(model: Aligned, stem: Path) -> str:
    """Saves it beside `stem` if that takes no pickle, and gives the file's suffix or ""."""
    runtime: Any = model.own.runtime
    suffix = ".skops" if isinstance(runtime, EstimatorRuntime) else ".pt2"
    # Only searches and extra views need the model again, so its outputs are still of use.
    with suppress(Exception), replacing(stem.with_suffix(suffix)) as scratch:
        if suffix == ".skops":
            _save_estimator(runtime.estimator, scratch)
        else:
            from leakgauge_models.runtimes.pytorch.exported_programs import save_exported

            save_exported(runtime, model.own.native(model.own.example)[0], scratch)
        return suffix
    return ""


def _meanings(estimator: Any, options: ModelOptions) -> list[tuple[str, str]]:
    codes, given = [*map(label_text, getattr(estimator, "classes_", ()))], options.classes or ()
    renamed = len(codes) == len(given) and set(codes) != set(given)
    return [*zip(codes, given, strict=True)] if renamed else []


def _settings_of(estimator: Any) -> str:
    """A hash of how it is trained. It may differ for equal estimators, which costs only time."""
    import cloudpickle
    import joblib

    try:
        return str(joblib.hash(unfitted(estimator)))
    except pickle.PicklingError:  # it holds a lambda
        return digest(np.frombuffer(cloudpickle.dumps(unfitted(estimator)), np.uint8))


def _save_estimator(estimator: Any, path: Path) -> None:
    skops = optional_module("skops.io", "skops")
    skops.dump(estimator, path)
    if not all(map(is_built_in, skops.get_untrusted_types(file=path))):
        raise LeakgaugeError("It could not be loaded again without trust.")


@lru_cache(maxsize=1)
def _opened(source: str, options: ModelOptions, state: object) -> Runtime:
    return open_runtime(source, options)


def _original(source: str, options: ModelOptions, call_key: object) -> EstimatorRuntime:
    """A file is loaded again when it changes, and a function is called again when the key does."""
    path = Path(source).expanduser()
    runtime = _opened(source, options, path.stat().st_mtime_ns if path.is_file() else call_key)
    if not isinstance(runtime, EstimatorRuntime):
        raise LeakgaugeError(
            f"--like clones a scikit-learn estimator, and {source} is not one. "
            "Give --trainer module:function, or --arch."
        )
    return runtime
