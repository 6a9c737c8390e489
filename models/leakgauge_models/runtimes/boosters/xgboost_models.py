"""An XGBoost Booster or estimator, or its .json or .ubj file."""

import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import Array, InputsRefused, digest, optional_module, some_of
from leakgauge_models.common.errors import MultiLabel
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.base import ModelOptions, Remark, Runtime
from leakgauge_models.runtimes.boosters.base import (
    ROUNDS,
    BoosterRuntime,
    rounds_to_use,
    unknown_objective,
)
from leakgauge_models.runtimes.boosters.xgboost_settings import (
    Recovered,
    record_settings,
    recover,
    stated_settings,
    target_count,
)
from leakgauge_models.runtimes.estimators.fitted_columns import as_category, xgboost_categories

_CLASSIFYING = {
    "binary:logistic": "probabilities",
    "multi:softprob": "probabilities",
    "binary:logitraw": "logits",
    "multi:softmax": "logits",  # from its margins, as XGBClassifier gives probabilities
    "binary:hinge": "labels",
}


class XGBoostRuntime(BoosterRuntime):
    suffixes, saved_suffix = (".json", ".ubj"), ".ubj"
    estimator: Any = None  # that held the Booster

    def __init__(
        self, booster: Any, options: ModelOptions, stops_early: bool, missing: float = np.nan
    ) -> None:
        """With `stops_early` it predicts with its best round, as the estimators do."""
        self.booster, self._missing, self._is_asked = booster, missing, bool(options.rounds)
        stated = stated_settings(booster)
        objective, trained = stated["objective"], booster.num_boosted_rounds()
        if objective not in _CLASSIFYING and not objective.startswith(("reg:", "count:")):
            raise unknown_objective(objective)
        self._best = int(booster.attr("best_iteration") or trained - 1) + 1
        self.rounds = rounds_to_use(options.rounds, self._best if stops_early else trained, trained)
        self.fingerprint = digest(np.frombuffer(booster.save_raw(), np.uint8), self.rounds)
        kind = _CLASSIFYING.get(objective)
        if objective == "reg:logistic" and options.task == "classification":
            kind = "probabilities"
        if objective == "multi:softmax" and options.outputs == "labels":
            kind = "labels"
        if kind and (labels := target_count(booster)) > 1:
            raise MultiLabel.since(f"The model was trained on {labels} labels a record.")
        self.describe(booster.feature_names, booster.num_features(), int(stated["num_class"]), kind)
        self._categories = xgboost_categories(booster)

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        booster = optional_module("xgboost", "xgboost").Booster()
        booster.load_model(bytearray(path.read_bytes()))
        return cls(booster, options, stops_early=booster.attr("scikit_learn") is not None)

    @classmethod
    def wrap(cls, model: Any, options: ModelOptions) -> Runtime | None:
        if (xgboost := sys.modules.get("xgboost")) is None:
            return None
        if isinstance(model, xgboost.Booster):
            return cls(model, options, stops_early=False)
        # One with an objective of its own, or not yet fitted, is cloned as any estimator is.
        is_plain = isinstance(model, xgboost.XGBModel) and isinstance(model.objective, str)
        if not (is_plain and model.__sklearn_is_fitted__()):
            return None
        made = cls(model.get_booster(), options, True, model.missing)
        made.estimator = model
        return made

    def save(self, path: Path, example: Array) -> None:
        if not np.isnan(self._missing):
            raise NotImplementedError("a file does not record which value is missing")
        path.write_bytes(self.booster.save_raw("ubj"))

    @property
    def _booster(self) -> Any:
        return self.booster

    @property
    def _estimator(self) -> Any:
        return self.estimator

    @property
    def schema(self) -> TableSchema:
        types = {name: as_category(levels) for name, levels in self._categories.items()}
        return TableSchema(columns=self.columns, types=types)

    @property
    def clone_assumptions(self) -> list[str]:
        return self._recovered.assumptions

    @property
    def clones_guess_settings(self) -> bool:
        return self._recovered.is_guessed

    def settings(self) -> dict[str, Any]:
        return self._recovered.settings

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        if self._is_asked or self._best >= self.rounds:
            return []
        return [
            Remark(
                f"The model predicts with all its {self.rounds:,} rounds, as a Booster does. If "
                f"it is deployed with its best {self._best:,}, give --model-option "
                f"rounds={self._best}."
            )
        ]

    def call(self, given: Any) -> Array:
        # A linear model has no rounds to choose among, and refuses any range.
        rounds = self.rounds * (self.rounds < self.booster.num_boosted_rounds())
        asked = {"iteration_range": (0, rounds), "output_margin": self.outputs == "logits"}
        return np.asarray(self.booster.predict(self._matrix(given), **asked))

    def fit(self, given: Any, labels: Array, seed: int) -> BoosterRuntime:
        settings, rounds = self.training()
        xgboost, quiet = optional_module("xgboost", "xgboost"), {"seed": seed, "verbosity": 0}
        booster = xgboost.train(settings | quiet, self._matrix(given, labels), rounds)
        options = ModelOptions(task="classification" if self.outputs else None)
        return type(self)(booster, options, False, self._missing)

    def deployable(self, clone: Any) -> Any:
        booster = clone.booster.copy()
        booster.set_attr(scikit_learn=self.booster.attr("scikit_learn"))
        record_settings(booster, self.training()[0])
        if self.estimator is None:
            return booster
        own = self.estimator.get_params() | {"early_stopping_rounds": None, "callbacks": None}
        (made := type(self.estimator)(**own)).load_model(booster.save_raw())
        changes = {key: value for key, value in self.changes.items() if key != ROUNDS}
        return made.set_params(**changes, n_estimators=clone.rounds)

    @cached_property
    def _recovered(self) -> Recovered:
        return recover(self.booster)

    def _matrix(self, given: Any, labels: Array | None = None) -> Any:
        types = self.booster.feature_types
        if not isinstance(given, np.ndarray):
            given = self._with_own_categories(given)
        return optional_module("xgboost", "xgboost").DMatrix(
            given, labels, missing=self._missing, feature_types=types, enable_categorical=True
        )

    def _with_own_categories(self, frame: Any) -> Any:
        """Makes a missing cell of a category that it never met, which XGBoost would refuse."""
        import pandas as pd

        kinds = dict(zip(frame, self.booster.feature_types or (), strict=False))
        plain = [name for name in frame if not isinstance(frame[name].dtype, pd.CategoricalDtype)]
        numeric = pd.api.types.is_numeric_dtype
        if bare := [n for n in plain if kinds.get(n) == "c" and not numeric(frame[n])]:
            raise InputsRefused(
                f"The model does not record the categories of {some_of(bare)}. Save it with "
                "XGBoost 3.1 or later, or give Parquet files with the categories of training.",
                "the model cannot take these inputs",
            )
        known = {name: levels for name, levels in self._categories.items() if name not in plain}
        return frame.assign(**{n: frame[n].cat.set_categories(own) for n, own in known.items()})
