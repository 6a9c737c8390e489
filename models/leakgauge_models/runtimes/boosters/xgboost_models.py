"""An XGBoost Booster or estimator, or its .json or .ubj file."""

import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import (
    Array,
    InputsRefused,
    LeakgaugeError,
    digest,
    optional_module,
    some_of,
)
from leakgauge_models.common.errors import MultiLabel
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes import learned_numbers
from leakgauge_models.runtimes.base import NOTE, Runtime
from leakgauge_models.runtimes.boosters.base import (
    ROUNDS,
    BoosterRuntime,
    rounds_to_use,
    unknown_objective,
)
from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.runtimes.boosters.xgboost_settings import (
    Recovered,
    record_settings,
    recover,
    stated_settings,
    target_count,
)
from leakgauge_models.runtimes.curves import fold_into_xgboost
from leakgauge_models.runtimes.estimators.fitted_columns import as_category, xgboost_categories
from leakgauge_models.runtimes.remarks import Remark
from leakgauge_models.tasks import OutputKind

_CLASSIFYING: dict[str, OutputKind] = {
    "binary:logistic": "probabilities",
    "multi:softprob": "probabilities",
    "binary:logitraw": "logits",
    "multi:softmax": "logits",  # from its margins, as XGBClassifier gives probabilities
    "binary:hinge": "labels",
}


class XGBoostRuntime(BoosterRuntime):
    suffixes = (".json", ".ubj")
    saved_suffix = ".ubj"
    estimator: Any = None  # that held the Booster

    def __init__(
        self, booster: Any, options: BoosterOptions, stops_early: bool, missing: float = np.nan
    ) -> None:
        """With `stops_early` it predicts with its best round, as the estimators do."""
        self.booster = booster
        self._missing = missing
        stated = stated_settings(booster)
        kind = _output_kind(stated["objective"], options)
        trained = booster.num_boosted_rounds()
        self._best = int(booster.attr("best_iteration") or trained - 1) + 1
        self._are_rounds_stated = bool(options.rounds)
        self.rounds = rounds_to_use(options.rounds, self._best if stops_early else trained, trained)
        self.fingerprint = digest(np.frombuffer(booster.save_raw(), np.uint8), self.rounds)
        if kind and (labels := target_count(booster)) > 1:
            raise MultiLabel.since(f"The model was trained on {labels} labels a record.")
        classes = int(stated["num_class"])
        self.take_signature(booster.feature_names, booster.num_features(), classes, kind)
        self._categories = xgboost_categories(booster)

    @classmethod
    def load(cls, path: Path, options: BoosterOptions) -> Any:
        xgboost = optional_module("xgboost", "xgboost")
        booster = xgboost.Booster()
        try:
            booster.load_model(bytearray(path.read_bytes()))
        except xgboost.core.XGBoostError as error:
            cause = str(error).partition("Stack trace")[0].strip()
            raise LeakgaugeError(
                f"Cannot load the model {path}. A {path.suffix} file is read as one that XGBoost's "
                f"save_model wrote, and XGBoost says: {cause}"
            ) from None
        return cls(booster, options, stops_early=booster.attr("scikit_learn") is not None)

    @classmethod
    def wrap(cls, model: Any, options: BoosterOptions) -> Runtime | None:
        if (xgboost := sys.modules.get("xgboost")) is None:
            return None
        if isinstance(model, xgboost.Booster):
            return cls(model, options, stops_early=False)
        # One with an objective of its own, or not yet fitted, is cloned as any estimator is.
        is_plain = isinstance(model, xgboost.XGBModel) and isinstance(model.objective, str)
        if not (is_plain and model.__sklearn_is_fitted__()):
            return None
        runtime = cls(model.get_booster(), options, stops_early=True, missing=model.missing)
        runtime.estimator = model
        return runtime

    def save(self, path: Path, example: Array) -> None:
        if not np.isnan(self._missing):
            raise NotImplementedError("a file does not record which value is missing")
        path.write_bytes(self.booster.save_raw("ubj"))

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

    @property
    def serving_advice(self) -> list[str]:
        if not (self._has_best_round or self._are_rounds_stated):
            return []
        advice = ["The new model needs all its rounds, so remove any fixed iteration_range."]
        if self._has_best_round:
            advice.append("Its best_iteration is its last round.")
        return advice

    @property
    def _has_best_round(self) -> bool:
        return self.booster.attr("best_iteration") is not None

    def settings(self) -> dict[str, Any]:
        return self._recovered.settings

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        if self._are_rounds_stated or self._best >= self.rounds:
            return []
        return [
            Remark(
                f"The model predicts with all its {self.rounds:,} rounds, as a Booster does. If "
                f"it is deployed with its best {self._best:,}, give --model-option "
                f"rounds={self._best}."
            )
        ]

    def call(self, x: Any) -> Array:
        # A linear model has no rounds to choose among, and refuses any range.
        uses_all = self.rounds >= self.booster.num_boosted_rounds()
        outputs = self.booster.predict(
            self._matrix(x),
            iteration_range=(0, 0 if uses_all else self.rounds),
            output_margin=self.outputs == "logits",
        )
        return np.asarray(outputs)

    def fit(self, x: Any, labels: Array, seed: int) -> BoosterRuntime:
        xgboost = optional_module("xgboost", "xgboost")
        settings, rounds = self.training()
        settings |= {"seed": seed, "verbosity": 0}
        booster = xgboost.train(settings, self._matrix(x, labels), rounds)
        options = BoosterOptions(task="classification" if self.outputs else None)
        return type(self)(booster, options, stops_early=False, missing=self._missing)

    @property
    def calibration_floor(self) -> float | None:
        has_trees = stated_settings(self.booster)["booster"] != "gblinear"
        has_plain_leaves = getattr(self.estimator, "multi_strategy", None) != "multi_output_tree"
        gives_scores = self.outputs in ("probabilities", "logits")
        return 0.0 if has_trees and has_plain_leaves and gives_scores else None

    def fold(self, slope: float, offsets: Array) -> None:
        fold_into_xgboost(self.booster, slope, offsets)

    def deployable(self, clone: Any) -> Any:
        booster = clone.booster.copy()
        booster.set_attr(scikit_learn=self.booster.attr("scikit_learn"))
        self.give_best_round(booster)
        settings, _ = self.training()
        record_settings(booster, settings)
        if self.estimator is None:
            return booster
        no_stopping = {"early_stopping_rounds": None, "callbacks": None}
        changes = {key: value for key, value in self.changes.items() if key != ROUNDS}
        # Not by set_params, which hands the Booster its constraints in a form that it cannot save.
        parameters = self.estimator.get_params() | no_stopping | changes
        estimator = type(self.estimator)(**parameters | {"n_estimators": clone.rounds})
        estimator.load_model(booster.save_raw())
        return estimator

    def give_best_round(self, booster: Any) -> None:
        """Calls a new Booster's last round its best, if this one has a best for code to read."""
        if self._has_best_round:
            booster.set_attr(best_iteration=str(booster.num_boosted_rounds() - 1))

    @property
    def note(self) -> object:
        return self.booster.attr(NOTE)

    def write_note(self, text: str) -> None:
        self.booster.set_attr(**{NOTE: text})

    def learned_hash(self) -> str:
        return learned_numbers.of_xgboost(self.booster)

    @cached_property
    def _recovered(self) -> Recovered:
        return recover(self.booster)

    def _matrix(self, x: Any, labels: Array | None = None) -> Any:
        types = self.booster.feature_types
        if not isinstance(x, np.ndarray):
            x = self._with_own_categories(x)
        return optional_module("xgboost", "xgboost").DMatrix(
            x, labels, missing=self._missing, feature_types=types, enable_categorical=True
        )

    def _with_own_categories(self, frame: Any) -> Any:
        """Makes a missing cell of a category that it never met, which XGBoost would refuse."""
        import pandas as pd

        kinds = dict(zip(frame, self.booster.feature_types or (), strict=False))
        plain = [name for name in frame if not isinstance(frame[name].dtype, pd.CategoricalDtype)]
        numeric = pd.api.types.is_numeric_dtype
        bare = [name for name in plain if kinds.get(name) == "c" and not numeric(frame[name])]
        if bare:
            raise InputsRefused(
                f"The model does not record the categories of {some_of(bare)}. Save it with "
                "XGBoost 3.1 or later, or give Parquet files with the categories of training.",
                "the model cannot take these inputs",
            )
        recoded = {
            name: frame[name].cat.set_categories(levels)
            for name, levels in self._categories.items()
            if name not in plain
        }
        return frame.assign(**recoded)


def _output_kind(objective: str, options: BoosterOptions) -> OutputKind | None:
    """Tells what a model with this objective gives. A regressor's outputs have no kind."""
    if objective not in _CLASSIFYING and not objective.startswith(("reg:", "count:")):
        raise unknown_objective(objective)
    stated_task = options.stated_task
    if objective == "reg:logistic" and stated_task is not None and stated_task.scores_classes:
        return "probabilities"
    if objective == "multi:softmax" and options.outputs == "labels":
        return "labels"
    return _CLASSIFYING.get(objective)
