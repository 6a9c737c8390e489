"""References made the owner's way: clones of her estimator, or the work of her function."""

import inspect
import random
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.data import Dataset
from leakgauge_models.data.table_options import Wanted
from leakgauge_models.errors import LeakgaugeError
from leakgauge_models.labels import as_values
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.runtimes.base import Runtime, optional_module
from leakgauge_models.runtimes.estimators import EstimatorRuntime, estimator_inputs
from leakgauge_models.runtimes.functions import describe, import_function
from leakgauge_models.runtimes.layout import Layout
from leakgauge_models.runtimes.loading import open_runtime, runtime_of
from leakgauge_models.runtimes.options import ModelOptions, Pixels
from leakgauge_models.runtimes.own_model import OwnModel
from leakgauge_models.runtimes.skops_files import is_built_in
from leakgauge_models.settings import Settings
from leakgauge_models.storage import digest, replacing


class OwnRecipe(Settings):
    """What a folder records of a Trainer. Nothing is ever imported or loaded by this name."""

    kind: Literal["like", "trainer"]
    name: str
    fingerprint: str
    pixels: Pixels

    def model_of(self, runtime: Runtime, candidates: Dataset) -> Aligned:
        options = ModelOptions(**vars(self.pixels))
        return Aligned(OwnModel(runtime, options, candidates), candidates.spec)


@dataclass(frozen=True)
class Trainer:
    """Small and picklable: each worker loads `source` for itself."""

    recipe: OwnRecipe
    source: str
    options: ModelOptions

    @classmethod
    def like(cls, source: Path | str, options: ModelOptions) -> "Trainer":
        runtime = _original(str(source), options)
        return cls._of("like", str(source), runtime.fingerprint, options)

    @classmethod
    def by_function(cls, source: str, options: ModelOptions) -> "Trainer":
        fingerprint = digest(import_function(source)[1], source.rpartition(":")[2])
        return cls._of("trainer", source, fingerprint, options)

    @classmethod
    def _of(cls, kind: Any, source: str, fingerprint: str, options: ModelOptions) -> "Trainer":
        name, pixels = Path(source).name, options.of_pixels()
        recipe = OwnRecipe(kind=kind, name=name, fingerprint=fingerprint, pixels=pixels)
        return cls(recipe, source, options)

    @property
    def wanted(self) -> Wanted | None:
        return _original(self.source, self.options).wanted if self.recipe.kind == "like" else None

    def fit(self, data: Dataset, seed: int) -> Runtime:
        """`seed` is below 2³¹. It reaches the global generators too, for code that takes none."""
        fit = self._clone_and_fit if self.recipe.kind == "like" else self._call
        random.seed(seed)
        np.random.seed(seed)
        try:
            with warnings.catch_warnings(action="ignore"):
                return runtime_of(fit(data, seed), ModelOptions())
        except LeakgaugeError:
            raise
        except Exception as error:
            raise LeakgaugeError(
                f"Training a reference with {self.source} failed: {describe(error)}"
            ) from None

    def _clone_and_fit(self, data: Dataset, seed: int) -> Any:
        from sklearn.base import clone

        original = _original(self.source, self.options)
        estimator = clone(original.estimator)
        # One job each, since references already train side by side.
        changes = {"random_state": seed, "n_jobs": 1, "verbose": False}
        keys = {key: key.rpartition("__")[2] for key in estimator.get_params()}
        estimator.set_params(
            **{key: changes[last] for key, last in keys.items() if last in changes}
        )
        labels = as_values(data.classes)[data.y]
        if original.classes:
            labels = original.estimator.classes_[data.columns_in(original.classes, "the model's")]
        columns = None if original.tensor else data.columns
        return estimator.fit(estimator_inputs(self._native(data), columns), labels)

    def _call(self, data: Dataset, seed: int) -> Any:
        function = import_function(self.source)[0]
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(seed)
        x = cells.to_frame(data.x, data.columns) if data.columns else self._native(data)
        extra = {"seed": seed} if "seed" in inspect.signature(function).parameters else {}
        return function(x, as_values(data.classes)[data.y], **extra)

    def _native(self, data: Dataset) -> Array:
        return Layout.between(data.x.shape[1:], None, self.options).to_native(data.inputs())


def keep_runtime(model: Aligned, stem: Path) -> str:
    """Saves it beside `stem` if that takes no pickle, and gives the file's suffix or ""."""
    runtime: Any = model.own.runtime
    savers: dict[str, Callable[[Path], None]] = {
        ".skops": lambda path: _save_estimator(runtime.estimator, path),
        ".pt2": lambda path: runtime.save(path, model.own.native(model.own.example)[0]),
    }
    suffix = ".skops" if isinstance(runtime, EstimatorRuntime) else ".pt2"
    # Only searches and extra views need the model again, so its outputs are still of use.
    with suppress(Exception), replacing(stem.with_suffix(suffix)) as scratch:
        savers[suffix](scratch)
        return suffix
    return ""


def _save_estimator(estimator: Any, path: Path) -> None:
    skops = optional_module("skops.io", "skops")
    skops.dump(estimator, path)
    if not all(map(is_built_in, skops.get_untrusted_types(file=path))):
        raise LeakgaugeError("It could not be loaded again without trust.")


@lru_cache(maxsize=1)
def _opened(source: str, options: ModelOptions, changed: float) -> Runtime:
    return open_runtime(source, options)


def _original(source: str, options: ModelOptions) -> EstimatorRuntime:
    path = Path(source)
    runtime = _opened(source, options, path.stat().st_mtime_ns if path.is_file() else 0)
    if not isinstance(runtime, EstimatorRuntime):
        raise LeakgaugeError(
            f"--like clones a scikit-learn estimator, and {source} is not one. "
            "Give --trainer module:function, or --arch."
        )
    return runtime
