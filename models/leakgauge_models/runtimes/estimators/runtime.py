"""A scikit-learn estimator or Pipeline."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leakgauge_models.common import Array, as_values, label_text
from leakgauge_models.common.errors import InputsRefused, describe
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.inputs import TEXT_INPUT, Columns, Layout, Port, cells, kind_of_columns
from leakgauge_models.runtimes import column_names, learned_numbers
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.catboost_parts.settings import recipe_of, records_training
from leakgauge_models.runtimes.estimators import calibrating, clones, notes
from leakgauge_models.runtimes.estimators.fitted_columns import FittedColumns, reads_text
from leakgauge_models.runtimes.estimators.fitted_parts import (
    calibrated_as,
    has_fitted_parts,
    keeps_calibration,
    unfitted,
)
from leakgauge_models.runtimes.estimators.inner_catboost import catboost_remarks
from leakgauge_models.runtimes.estimators.inner_encoders import count_unknown
from leakgauge_models.runtimes.estimators.learners import settled
from leakgauge_models.runtimes.estimators.multi_label import (
    require_one_label,
    require_one_prediction,
)
from leakgauge_models.runtimes.estimators.options import EstimatorOptions
from leakgauge_models.runtimes.estimators.skops_files import load_skops, save_skops
from leakgauge_models.runtimes.remarks import MANY_UNKNOWN, Remark
from leakgauge_models.runtimes.training_rows import rows_fitted
from leakgauge_models.tasks import Classification, OutputKind, Regression, Task

if TYPE_CHECKING:
    from pandas import DataFrame

_METHODS: dict[OutputKind, str] = {
    "probabilities": "predict_proba",
    "logits": "decision_function",
    "labels": "predict",
}
# In these modules, predict() is the class with the highest score, so it need not be called as well.
_WITHOUT_THRESHOLDS = (
    "sklearn.ensemble._forest",
    "sklearn.ensemble._gb",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neural_network",
    "sklearn.tree",
    "lightgbm.sklearn",
    "xgboost.sklearn",
)
_THAWED_NOTE = ", with its frozen parts trained again"
_TYPES_HINT = (
    "If it was trained on digits as text, name those columns with --text. If on dates or "
    "categories, give Parquet files, which keep types."
)


class EstimatorRuntime(Runtime):
    suffixes = (".skops",)
    saved_suffix = ".skops"
    can_clone = True

    def __init__(self, estimator: Any, outputs: OutputKind | None = None) -> None:
        """It reads `outputs` if the estimator has them, and otherwise the most telling kind."""
        self.estimator = estimator
        self.task = _task_of(estimator)
        require_one_label(_last_step(estimator))
        # A classifier's first batch is checked for several labels a record.
        self._is_checked = self.predicts_numbers
        if not self.predicts_numbers:
            offered = [kind for kind, method in _METHODS.items() if hasattr(estimator, method)]
            self.outputs = outputs if outputs in offered else offered[0]
        self.gives_margins = self.outputs == "logits"
        self._scorer = _scoring_each_class(estimator) if self.outputs == "logits" else estimator
        self._fitted = FittedColumns(estimator)
        self.columns = self._fitted.schema.columns
        if not self.columns and reads_text(estimator):
            self.columns = TEXT_INPUT
        if not self.columns and hasattr(estimator, "n_features_in_"):
            self.inputs = [Port("input", np.dtype(np.float64), (-1, estimator.n_features_in_))]
        if hasattr(estimator, "classes_"):
            self.classes = tuple(map(label_text, estimator.classes_))

    @classmethod
    def load(cls, path: Path, options: EstimatorOptions) -> Any:
        return load_skops(path, options.trust)

    @classmethod
    def wrap(cls, model: Any, options: EstimatorOptions) -> Runtime | None:
        is_estimator = hasattr(model, "get_params") and hasattr(model, "predict")
        return cls(model, options.outputs) if is_estimator else None

    def learn_columns(self, data: Dataset) -> None:
        if self.columns or (frame := column_names.sample_frame(data)) is None:
            return
        self.columns = column_names.recorded_order(self.estimator, self._call, frame)
        if not self.columns and column_names.answers_by_name(self._call, frame):
            self.columns = tuple(frame.columns)
        if self.columns:
            self.inputs = ()

    def save(self, path: Path, example: Array) -> None:
        save_skops(self.estimator, path)

    def fit_clone(self, data: Dataset, layout: Layout, seed: int) -> Any:
        if self.task is not None and self.task.predicts_numbers:
            labels = self.task.training_labels(data)
        elif self.classes:
            labels = self._scorer.classes_[data.columns_in(self.classes, "the model's")]
        else:
            labels = as_values(data.classes)[data.y]
        # One that has not been fitted shows no need for a bare matrix.
        x = self.as_fitted(
            layout.to_native(data.inputs()), data.column_types, named=not self.tensor
        )
        if self.is_retuned:
            # A prefit calibration curve would not suit it, and a search would undo the changes.
            return clones.fit_clone(settled(self.estimator), x, labels, seed, self.changes)
        return calibrated_as(self.estimator, clones.fit_clone(self.estimator, x, labels, seed))

    def deployable(self, clone: Any) -> Any:
        original = settled(calibrating.unwrapped(self.estimator))
        clones.restore_jobs(calibrating.unwrapped(clone.estimator), original)
        return clone.estimator

    @property
    def calibration_floor(self) -> float | None:
        if self.outputs != "probabilities":
            return None
        return calibrating.floor_for(self._template, len(self.classes or ()))

    @property
    def curve_wrapper(self) -> str:
        is_folded = calibrating.fold_for(calibrating.last_of(self._template))
        return "" if is_folded else calibrating.WRAPPER

    def calibrated(self, slope: float, offsets: Mapping[str, float], floor: float) -> Runtime:
        return type(self)(calibrating.with_curve(self.estimator, slope, offsets, floor))

    def without_curve(self) -> Self:
        bare = copy.copy(self)
        bare.estimator = calibrating.unwrapped(self.estimator)  # while `_scorer` keeps the curve
        return bare

    @property
    def note(self) -> object:
        return notes.read_note(self.estimator)

    def write_note(self, text: str) -> None:
        notes.write_note(self.estimator, text)

    def noted_parts(self) -> list[Any]:
        return notes.noted_parts(self.estimator)

    def learned_hash(self) -> str:
        return learned_numbers.of_estimator(self.estimator)

    @property
    def _template(self) -> Any:
        """An estimator like its clones with other settings, which has not been fitted."""
        return unfitted(settled(self.estimator))

    def settings_hash(self) -> str:
        return clones.settings_hash(self.estimator)

    def settings(self) -> dict[str, Any]:
        learner = _last_step(self.estimator)
        if records_training(learner):
            return recipe_of(learner)  # it lists only the settings that it was given
        return dict(learner.get_params(deep=False))

    @property
    def clone_note(self) -> str:
        if not self.is_retuned:
            stopping = clones.without_early_stopping(self.estimator)
            if stopping and not records_training(_last_step(self.estimator)):
                rounds = max(count for count in stopping.values() if count)
                return f", for the {rounds:,} rounds that early stopping kept"
            if keeps_calibration(self.estimator):
                return ", with the model beneath its calibration curve trained again"
        return _THAWED_NOTE if has_fitted_parts(self.estimator) else ""

    @property
    def schema(self) -> TableSchema:
        return self._fitted.schema.changed(columns=self.columns)

    def predict(self, inputs: Array, columns: Columns) -> Array:
        try:
            x = self.as_fitted(inputs, columns)
            if not self._is_checked:
                require_one_prediction(self.estimator, x)
                self._is_checked = True
            return self._call(x)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            message = f"The model failed: {describe(error)}"
            is_table = bool(columns) and not kind_of_columns(columns).is_one_value
            if is_table and type(error).__name__ != "NotFittedError":
                message += f" {_TYPES_HINT}"
            raise InputsRefused(message.strip(), "the model cannot take these inputs") from None

    def other_outputs(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        if self.outputs == "labels" or _predicts_highest_score(self.estimator):
            return {}
        try:
            labels = self.estimator.predict(self.as_fitted(inputs, columns))
        except NotImplementedError:
            return {}
        return {"predict": np.asarray(labels)}

    def predict_with(self, inputs: Array, columns: Columns, names: Sequence[str]) -> list[Array]:
        # The scores come first, since `predict` tells bad inputs from a failure of the model.
        scores = self.predict(inputs, columns)
        return [scores, *self.other_outputs(inputs, columns).values()]

    def predict_frame(self, frame: "DataFrame") -> Array:
        if self.columns:
            return self._call(frame)
        # It gets the names all the same, in case we are wrong that it takes columns by position.
        answer = column_names.answer_or_none(self._call, frame)
        return self._call(frame.to_numpy()) if answer is None else answer

    def training_rows(self) -> int | None:
        return rows_fitted(settled(self.estimator))

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        x = self.as_fitted(members, columns)
        return [
            *self._unknown_value_remarks(x),
            *catboost_remarks(self.estimator, x),
            *self._threshold_remarks(x),
        ]

    def _unknown_value_remarks(self, x: Any) -> Iterator[Remark]:
        for column, count in count_unknown(self.estimator, x, self._fitted.listed, self._method):
            if count >= MANY_UNKNOWN * len(x):
                yield Remark(
                    f"For {count:,} of {len(x):,} members, an encoder inside the model gets "
                    f"a value that it never met, in its column {column}. Either they were not in "
                    "its training set, or training read the column another way. Give Parquet "
                    "files, which keep types, or name a column of digits with --text.",
                    is_doubt=True,
                )

    def _threshold_remarks(self, x: Any) -> Iterator[Remark]:
        if self.outputs == "labels" or not self.classes or self.predicts_numbers:
            return
        try:
            predicted = np.ravel(self.estimator.predict(x))
        except Exception as error:
            # The audit reads scores, so this is no reason to doubt it.
            yield Remark(f"The model's predict() failed to run: {type(error).__name__}.")
            return
        scores = self._call(x)
        highest = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        count = (np.asarray(self.estimator.classes_)[highest] != predicted).sum()
        if count > len(x) / 100:
            yield Remark(
                f"For {count:,} of {len(x):,} members, the model's predict() is not its "
                "highest score. This audit's accuracy goes by the highest score. Attacks that see "
                "only labels, harden's limit and compare all go by predict()."
            )

    def as_fitted(self, inputs: Array, columns: Columns, named: bool = False) -> Any:
        """Makes a DataFrame, a matrix or a list of texts, whichever it was fitted on.

        With `named`, a table stays a DataFrame even if the estimator records no names.
        """
        x = cells.as_argument(inputs, columns)
        if isinstance(x, np.ndarray):
            return x.reshape(len(inputs), -1)
        if isinstance(x, list):
            return x
        return self._fitted.with_encoder_values(x) if self.columns or named else x.to_numpy()

    def _call(self, x: Any) -> Array:
        return np.asarray(getattr(self._scorer, self._method)(x))

    @property
    def _method(self) -> str:
        """The name of the estimator's method whose outputs are read."""
        return _METHODS[self.outputs or "labels"]


def _scoring_each_class(estimator: Any) -> Any:
    """Has an SVC score each class, where it would score each pair of classes."""
    if getattr(_last_step(estimator), "decision_function_shape", None) == "ovo":
        estimator = copy.deepcopy(estimator)
        _last_step(estimator).decision_function_shape = "ovr"
    return estimator


def _predicts_highest_score(estimator: Any) -> bool:
    module = type(estimator).__module__
    if module == "sklearn.pipeline":
        return _predicts_highest_score(estimator.steps[-1][1])
    return module.startswith(_WITHOUT_THRESHOLDS) or calibrating.is_wrapper(estimator)


def _last_step(step: Any) -> Any:
    if type(step).__name__ == "FrozenEstimator":
        return _last_step(step.estimator)
    if hasattr(step, "best_estimator_"):
        return _last_step(step.best_estimator_)
    return _last_step(step.steps[-1][1]) if hasattr(step, "steps") else step


def _task_of(estimator: Any) -> type[Task] | None:
    from sklearn.base import is_classifier, is_regressor

    # An estimator that does not derive from scikit-learn's classes has no tags to ask.
    with suppress(AttributeError):
        if is_regressor(estimator):
            return Regression
        if is_classifier(estimator):
            return Classification
    return None
