"""A CatBoost model or its .cbm file, which records all its settings."""

import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, digest, label_text
from leakgauge_models.common.errors import MultiLabel
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.inputs import Columns, Layout
from leakgauge_models.runtimes import learned_numbers
from leakgauge_models.runtimes.base import NOTE, Runtime
from leakgauge_models.runtimes.boosters.base import BoosterRuntime, rounds_to_use, unknown_objective
from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.runtimes.catboost_parts import settings as catboost_settings
from leakgauge_models.runtimes.catboost_parts.categories import (
    known_cells,
    unknown_category_remarks,
    with_spellings,
)
from leakgauge_models.runtimes.catboost_parts.inputs import CatBoostInputs
from leakgauge_models.runtimes.curves import fold_into_catboost
from leakgauge_models.runtimes.remarks import Remark
from leakgauge_models.runtimes.training_rows import rows_fitted

if TYPE_CHECKING:
    from pandas import DataFrame

_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
_WITH_LOG_LINK = ("Poisson", "Tweedie")  # whose trees sum to the logarithm of the prediction
_REGRESSING = (
    *("RMSE", "RMSPE", "MAE", "MAPE", "Quantile", "Expectile", "Huber", "Lq", "LogCosh"),
    *_WITH_LOG_LINK,
)
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_THRESHOLD = "binclass_probability_threshold"  # where set_probability_threshold keeps it
_ROWS_FOR_THREADS = 1000  # starting threads takes longer than scoring fewer rows


class CatBoostRuntime(BoosterRuntime):
    suffixes = (".cbm",)
    saved_suffix = ".cbm"
    rounds_setting = catboost_settings.ITERATIONS

    def __init__(self, model: Any, options: BoosterOptions) -> None:
        self._loss = _supported_loss(model)
        self.rounds = rounds_to_use(options.rounds, model.tree_count_, model.tree_count_)
        self.model = model
        self.can_clone = catboost_settings.records_training(model)
        self.fingerprint = digest(self.learned_hash(), model.get_scale_and_bias(), self.rounds)
        self._inputs = CatBoostInputs.of(model)
        self._knows_spellings = False
        names = list(self._inputs.names) if self._inputs.has_names else None
        features = len(self._inputs.names)
        if self._loss in _CLASSIFYING:
            self.classes = tuple(map(label_text, model.classes_)) or None
            self.take_signature(names, features, max(2, len(model.classes_)), "probabilities")
        else:
            self.take_signature(names, features, 1, None)

    @classmethod
    def load(cls, path: Path, options: BoosterOptions) -> Any:
        catboost = catboost_settings.import_catboost()
        try:
            model = catboost.CatBoostClassifier().load_model(str(path))
            if catboost_settings.loss_of(model) in _REGRESSING:
                model = catboost.CatBoostRegressor().load_model(str(path))
        except catboost.CatBoostError as error:
            raise LeakgaugeError(
                f"{path} is not a whole file of CatBoost's save_model() in the format cbm. "
                f"CatBoost says: {error}"
            ) from None
        return cls(model, options)

    @classmethod
    def wrap(cls, model: Any, options: BoosterOptions) -> Runtime | None:
        catboost = sys.modules.get("catboost")
        if catboost is None or not isinstance(model, catboost.CatBoost):
            return None
        if isinstance(model, catboost.CatBoostRanker):
            raise LeakgaugeError(
                "A CatBoostRanker orders the records of a group, and leakgauge audits only "
                "classifiers and regressors."
            )
        # One of the owner's own class or loss, or not yet fitted, is cloned as any estimator is.
        is_plain = type(model).__module__.partition(".")[0] == "catboost" and model.is_fitted()
        if not is_plain or catboost_settings.loss_of(model).startswith("PythonUserDefined"):
            return None
        return cls(model, options)

    def save(self, path: Path, example: Array) -> None:
        self.model.save_model(str(path))

    # Reading records.

    @property
    def schema(self) -> TableSchema:
        # Codes are read as text, which keeps their leading zeros and lets them have blanks.
        places = (*self._inputs.categorical, *self._inputs.free_text)
        text = [self.columns[place] for place in places] if self.columns else []
        return TableSchema(columns=self.columns, text=text)

    def learn_spellings(self, data: Dataset) -> None:
        if not self._knows_spellings:
            self._inputs = self._spelt_as_in(data)
            self._knows_spellings = True

    def training_rows(self) -> int | None:
        return rows_fitted(self.model)

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        remarks: list[Remark] = []
        if self._inputs.categorical:
            remarks += unknown_category_remarks(self.model, self._inputs, members)
        if self._has_threshold:
            remarks.append(
                Remark(
                    "The model's predict() has a threshold of its own. This audit's accuracy goes "
                    "by the highest score. Attacks that see only labels, harden's limit and "
                    "compare all go by predict()."
                )
            )
        return remarks

    def holds_categories(self, data: Dataset) -> dict[str, Array]:
        """For each categorical column, a mask [N] of the records whose category it holds."""
        if not self._inputs.categorical:
            return {}
        data = self._in_own_order(data)
        known = known_cells(self.model, self._spelt_as_in(data), data.inputs())
        names = dict(zip(self._inputs.names, data.columns or self._inputs.names, strict=True))
        return {names[name]: mask for name, mask in known.items()}

    def _spelt_as_in(self, data: Dataset) -> CatBoostInputs:
        if not self._inputs.categorical or not len(data):
            return self._inputs
        inputs = self._in_own_order(data).inputs()
        if inputs[0].size != len(self._inputs.names):
            return self._inputs  # the adapter refuses such records, and says why
        return with_spellings(self.model, self._inputs, inputs)

    def _in_own_order(self, data: Dataset) -> Dataset:
        if not self.columns:
            return data
        spec = data.bare_spec.changed(columns=self.columns, shape=(len(self.columns),))
        return data.shaped_for(spec, "The model")

    def _as_fitted(self, inputs: Array, columns: Columns) -> "DataFrame":
        return self._inputs.frame(inputs)

    # Predicting.

    def call(self, x: Any) -> Array:
        if self.scores_classes:
            return self._predicted(x, "Probability")
        return self._predicted(x, "Exponent" if self._loss in _WITH_LOG_LINK else "RawFormulaVal")

    def predict_frame(self, frame: "DataFrame") -> Array:
        # The owner's code spells the categories too, since CatBoost refuses floats and blanks.
        return Runtime.predict_frame(self, frame)

    def other_outputs(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        if not self._has_threshold:
            return {}
        return {"predict": self._predicted(self._as_fitted(inputs, columns), "Class")}

    def _predicted(self, frame: "DataFrame", kind: str) -> Array:
        threads = catboost_settings.thread_count() if len(frame) >= _ROWS_FOR_THREADS else 1
        answers = self.model.predict(
            frame, prediction_type=kind, ntree_end=self.rounds, thread_count=threads
        )
        return np.asarray(answers)

    @property
    def _has_threshold(self) -> bool:
        return float(self.model.get_metadata().get(_THRESHOLD, 0.5)) != 0.5

    # Training clones.

    def settings(self) -> dict[str, Any]:
        if self.clones_guess_settings:
            return catboost_settings.for_cpu(self._recipe)
        return dict(self._recipe)

    def settings_hash(self) -> str:
        return digest(super().settings_hash(), self._inputs.categorical, self._inputs.free_text)

    @cached_property
    def _recipe(self) -> Mapping[str, Any]:
        if not self.can_clone:
            return {}
        recipe = catboost_settings.recipe_of(self.model) | {self.rounds_setting: self.rounds}
        recipe.pop("target_border", None)  # clones are given classes, and not the numbers it cut
        return recipe

    @property
    def clones_guess_settings(self) -> bool:
        return catboost_settings.lacks_its_gpu(self._recipe)

    @property
    def clone_assumptions(self) -> list[str]:
        assumed = ["CatBoost records no weights of records and no baseline, so none were used."]
        if self.clones_guess_settings:
            assumed.append(
                "The model was trained on a GPU, and this machine has none. Its clones were "
                "trained on the CPU, where CatBoost grows trees a little differently."
            )
        return assumed

    def fit_clone(self, data: Dataset, layout: Layout, seed: int) -> Any:
        self.learn_spellings(data)
        return super().fit_clone(data, layout, seed)

    def fit(self, x: Any, labels: Array, seed: int) -> BoosterRuntime:
        settings, rounds = self.training()
        settings |= {self.rounds_setting: rounds} | catboost_settings.for_reference(seed)
        if self.classes:
            labels = self.model.classes_[labels]
            if self._loss == "MultiClass" and "classes_count" not in settings:
                # Weights go by the classes' places, also where a clone's records lack a class.
                settings["class_names"] = self.model.classes_.tolist()
        model = type(self.model)().set_params(**settings)
        model.fit(
            x,
            labels,
            cat_features=list(self._inputs.categorical),
            text_features=list(self._inputs.free_text),
            **catboost_settings.muted(),
        )
        if self._has_threshold:
            model.get_metadata()[_THRESHOLD] = self.model.get_metadata()[_THRESHOLD]
        self._inputs.note_in(model)
        clone = type(self)(model, BoosterOptions())
        clone._knows_spellings = True
        return clone

    @property
    def calibration_floor(self) -> float | None:
        # A curve would move the records that a threshold of the owner's picks.
        return 0.0 if self.scores_classes and not self._has_threshold else None

    def fold(self, slope: float, offsets: Array) -> None:
        fold_into_catboost(self.model, slope, offsets)

    def deployable(self, clone: Any) -> Any:
        return clone.model

    @property
    def note(self) -> object:
        return self.model.get_metadata().get(NOTE)

    def write_note(self, text: str) -> None:
        self.model.get_metadata()[NOTE] = text

    def learned_hash(self) -> str:
        return learned_numbers.of_estimator(self.model)


def _supported_loss(model: Any) -> str:
    """Names the model's loss, or refuses a model that leakgauge cannot read."""
    loss = catboost_settings.loss_of(model)
    if loss in _MULTI_LABEL:
        raise MultiLabel.since("The model was fitted on several labels a record.")
    if loss not in _CLASSIFYING and loss not in _REGRESSING:
        raise unknown_objective(loss)
    if model.get_embedding_feature_indices():
        raise LeakgaugeError(
            "The model has embedding features, and a table's cell cannot hold a vector. Give "
            "module:function, returning a function that builds them from columns, and --trainer."
        )
    return loss
