"""A LightGBM Booster, or its .txt file, which records all its settings."""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, digest, optional_module
from leakgauge_models.common.ownership import contains
from leakgauge_models.common.storage import write_bytes
from leakgauge_models.data import TableSchema
from leakgauge_models.runtimes import learned_numbers
from leakgauge_models.runtimes.base import NOTE, Runtime
from leakgauge_models.runtimes.boosters.base import BoosterRuntime, rounds_to_use, unknown_objective
from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.runtimes.curves import fold_into_lightgbm
from leakgauge_models.runtimes.estimators.fitted_columns import as_category, lightgbm_names
from leakgauge_models.runtimes.training_rows import rows_fitted
from leakgauge_models.tasks import OutputKind

_CLASSIFYING = ("binary", "multiclass", "cross_entropy")
_REGRESSING = ("regression", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie")
# Settings of one training, and not of the model. Those that name files or machines are among them.
_LEFT_OUT = (
    "seed",
    "early_stopping",
    "num_iterations",
    "num_threads",
    "metric",
    "categorical_feature",
    "device",
    "gpu",
    "machine",
    "tree_learner",
    "port",
    "file",
    "_column",
    "header",
    "verbos",
)
# A file has no place for a note but its settings. This one names the command line's training file,
# and the Python package ignores it.
_NOTED_IN = "data"


class LightGBMRuntime(BoosterRuntime):
    suffixes = (".txt",)
    saved_suffix = ".txt"

    def __init__(self, booster: Any, options: BoosterOptions) -> None:
        self.booster = booster
        text = booster.model_to_string(num_iteration=-1)
        self.fingerprint = digest(text)
        # A file spells every setting one way, whichever aliases the training used.
        with TemporaryDirectory() as scratch:
            file = Path(scratch) / "model.txt"
            write_bytes(file, text.encode())
            self._stated = type(booster)(model_file=file).params
        objective = str(self._stated.get("objective"))
        if objective not in _CLASSIFYING and not objective.startswith(_REGRESSING):
            raise unknown_objective(objective)
        trained = booster.current_iteration()
        usual = booster.best_iteration if booster.best_iteration > 0 else trained
        self.rounds = rounds_to_use(options.rounds, usual, trained)
        kind: OutputKind | None = "probabilities" if objective in _CLASSIFYING else None
        names = lightgbm_names(booster.feature_name())
        self.take_signature(names, booster.num_feature(), booster.num_model_per_iteration(), kind)

    @classmethod
    def load(cls, path: Path, options: BoosterOptions) -> Any:
        # LightGBM follows a file's sizes unchecked, and crashes on one that was cut short.
        if not (contains(path, b"tree", 8) and b"\nend of parameters" in path.read_bytes()):
            raise LeakgaugeError(f"{path} is not a whole file of LightGBM's save_model().")
        booster = optional_module("lightgbm", "lightgbm").Booster(model_str=path.read_text("utf-8"))
        return cls(booster, options)

    @classmethod
    def wrap(cls, model: Any, options: BoosterOptions) -> Runtime | None:
        lightgbm = sys.modules.get("lightgbm")
        if lightgbm is None or not isinstance(model, lightgbm.Booster):
            return None
        return cls(model, options)

    def save(self, path: Path, example: Array) -> None:
        self.booster.save_model(path)

    @property
    def schema(self) -> TableSchema:
        names = self.columns or ()
        return TableSchema(
            columns=self.columns,
            unnamed_categories=list(map(as_category, self.booster.pandas_categorical or ())),
            categorical=[names[place] for place in self._categorical if names],
        )

    @property
    def clone_assumptions(self) -> list[str]:
        return ["LightGBM records no weights of records or classes, so none were used."]

    def settings(self) -> dict[str, Any]:
        kept = {
            name: value
            for name, value in self._stated.items()
            if name != _NOTED_IN and not any(part in name for part in _LEFT_OUT)
        }
        return kept | {"verbosity": -1, "metric": "none"}

    def call(self, x: Any) -> Array:
        return np.asarray(self.booster.predict(x, num_iteration=self.rounds))

    def fit(self, x: Any, labels: Array, seed: int) -> BoosterRuntime:
        lightgbm = optional_module("lightgbm", "lightgbm")
        data = lightgbm.Dataset(x, labels, categorical_feature=self._categorical)
        settings, rounds = self.training()
        booster = lightgbm.train(settings | {"seed": seed}, data, rounds)
        return type(self)(booster, BoosterOptions())

    @property
    def calibration_floor(self) -> float | None:
        is_one_softmax = self._stated.get("objective") in _CLASSIFYING
        return 0.0 if is_one_softmax and not self._stated.get("linear_tree") else None

    def fold(self, slope: float, offsets: Array) -> None:
        fold_into_lightgbm(self.booster, slope, offsets)

    def deployable(self, clone: Any) -> Any:
        return clone.booster

    @property
    def note(self) -> object:
        name, _, text = str(self._stated.get(_NOTED_IN)).partition("/")
        return unquote(text) if name == NOTE else None

    def write_note(self, text: str) -> None:
        # LightGBM splits a line at its colons, and copies it into JSON without escaping it.
        line = f"[{_NOTED_IN}: {NOTE}/{quote(text)}]"
        whole = self.booster.model_to_string(num_iteration=-1)
        self.booster.model_from_string(re.sub(rf"(?m)^\[{_NOTED_IN}: .*$", line, whole))

    def training_rows(self) -> int | None:
        return rows_fitted(self.booster)

    def learned_hash(self) -> str:
        return learned_numbers.of_lightgbm(self.booster)

    @property
    def _categorical(self) -> list[int]:
        """The places of the columns that it took as categories."""
        return list(self._stated.get("categorical_feature", ()))
