"""An estimator trained again on other records, in the way that it was trained."""

import copy
import io
import pickle
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, digest
from leakgauge_models.runtimes.estimators.fitted_columns import (
    first_steps,
    is_catboost,
    is_lightgbm,
)
from leakgauge_models.runtimes.functions import in_either_precision
from leakgauge_models.runtimes.pytorch import is_torch_module

_SEEDS = {"random_state", "seed", "random_seed"}
_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")


def fit_clone(
    original: Any, x: Any, labels: Array, seed: int, settings: Mapping[str, Any] = {}
) -> Any:
    """Fits a clone. Every part is trained on `x`, also one that was frozen or prefit.

    One with other `settings` goes without a prefit calibration curve, which would not suit it.
    """
    clone = unfitted(original)
    changes = without_early_stopping(original)
    for key, value in clone.get_params().items():
        name = key.rpartition("__")[2]
        if name in _SEEDS:
            changes[key] = seed
        elif name == "early_stopping_rounds":
            changes[key] = None  # the owner's validation set is not known
        elif name == "n_jobs":
            changes[key] = 1  # references already train side by side
        elif name == "memory":
            changes[key] = None  # or they would fill the owner's cache
        elif name == "verbose" and isinstance(value, int) and value > 0:
            changes[key] = type(value)(0)  # LightGBM refuses False, and is quietest at -1
        elif is_catboost(value):
            changes[f"{key}__allow_writing_files"] = False
    if is_catboost(clone):
        changes["allow_writing_files"] = False  # or each leaves its logs in the working folder
    with redirect_stdout(io.StringIO()):
        clone.set_params(**changes | {**settings})
        fitted = _fitted(clone, original, x, labels)
    return fitted if settings else _calibrated_as(original, fitted)


def _fitted(clone: Any, original: Any, x: Any, labels: Array) -> Any:
    parameters = clone.get_params().values()
    if any(is_torch_module(each) and [*each.parameters()] for each in parameters):
        raise LeakgaugeError(
            "The estimator was given its torch network as an instance, so a clone would start "
            "from weights that have seen the members. Give it the network's class, as --like; or "
            "give your training code with --trainer, or audit with --pairs 0."
        )

    def fit(given: Any) -> Any:
        wanted = labels
        if given is not x and labels.dtype == np.float64:
            # A network that takes float32 takes it for measurements too, in its outputs' shape.
            shape = np.shape(original.predict(given[:2]))[1:]
            wanted = labels.astype(np.float32).reshape(-1, *shape)
        return clone.fit(given, wanted, **_fit_arguments(original))

    return in_either_precision(fit, x)


def with_own_jobs(clone: Any, original: Any) -> Any:
    """Gives a fitted clone the original's `n_jobs` back."""
    own = unfitted(original).get_params().items()
    return clone.set_params(**{k: v for k, v in own if k.rpartition("__")[2] == "n_jobs"})


def without_early_stopping(original: Any) -> dict[str, Any]:
    """Settings that train a booster, alone or last in a Pipeline, for the rounds that it kept."""
    if hasattr(original, "steps"):
        name, last = original.steps[-1]
        return {f"{name}__{key}": value for key, value in without_early_stopping(last).items()}
    if is_lightgbm(original) and original.best_iteration_:
        stopping = [name for name in _STOPPING if name in original.get_params()]
        return {"n_estimators": original.best_iteration_, **dict.fromkeys(stopping)}
    if hasattr(original, "get_booster") and hasattr(original, "best_iteration"):
        return {"n_estimators": original.best_iteration + 1, "callbacks": None}
    return {}


def unfitted(original: Any) -> Any:
    """A clone that holds nothing learned from the owner's records."""
    from sklearn.base import clone

    made = _thawed(clone(_without_calibration(original)))
    for template, fitted in zip(_leading(made), first_steps(original), strict=False):
        _keep_selected_columns(template, fitted)
    return made


def has_fitted_parts(original: Any) -> bool:
    """Whether scikit-learn's own clone would keep some part as it was trained."""
    values = [original, *original.get_params().values()]
    return any(_is_frozen(value) or _is_prefit(value) for value in values)


def keeps_calibration(original: Any) -> bool:
    """Whether its clones get its own calibration curve."""
    return _without_calibration(original) is not original


def _is_frozen(part: Any) -> bool:
    return type(part).__name__ == "FrozenEstimator"


def _is_prefit(part: Any) -> bool:
    return str(getattr(part, "cv", None)) == "prefit" or getattr(part, "prefit", None) is True


def _thawed(part: Any) -> Any:
    """Changes a clone in place, so that fitting trains its frozen and prefit parts."""
    from sklearn.base import clone

    if _is_frozen(part):
        return _thawed(clone(part.estimator))
    if type(part) in (list, tuple):
        return type(part)(map(_thawed, part))
    if not hasattr(part, "get_params") or isinstance(part, type):
        return part
    parameters = part.get_params(deep=False)
    changes = {
        name: _thawed(value)
        for name, value in parameters.items()
        if type(value) in (list, tuple) or hasattr(value, "get_params")
    }
    if parameters.get("prefit") is True:
        changes["prefit"] = False
    # Stored splits are row numbers in the owner's own training set.
    folds = parameters.get("cv")
    if str(folds) == "prefit" or isinstance(folds, list) or hasattr(folds, "test_fold"):
        changes["cv"] = None
        changes |= {"refit": True} if parameters.get("refit") is False else {}
    return part.set_params(**changes)


def _leading(template: Any) -> list[Any]:
    while hasattr(template, "steps"):
        template = template.steps[0][1]
    return [template]


def _keep_selected_columns(template: Any, fitted: Any) -> None:
    """Fixes the columns that a selector picked, as it would pick others from a CSV file."""
    if hasattr(template, "transformers") and hasattr(fitted, "transformers_"):
        picked = {name: columns for name, _, columns in fitted.transformers_}
        template.transformers = [
            (name, step, picked[name] if callable(columns) else columns)
            for name, step, columns in template.transformers
        ]


def _fit_arguments(original: Any) -> dict[str, Any]:
    """The arguments for fit(): LightGBM and CatBoost are told of categorical columns there."""
    if hasattr(original, "steps"):
        name, last = original.steps[-1]
        # Earlier steps may make other columns of other records.
        alone = [*first_steps(original)] == [last]
        return {f"{name}__{key}": value for key, value in _fit_arguments(last).items() if alone}
    if is_catboost(original) and original.is_fitted() and original.get_cat_feature_indices():
        return {"cat_features": original.get_cat_feature_indices()}
    places = original.booster_.params.get("categorical_column") if is_lightgbm(original) else None
    return {"categorical_feature": places} if places else {}


def _calibrates_fitted_model(part: Any) -> bool:
    calibrates = type(part).__name__ == "CalibratedClassifierCV"
    single = calibrates and len(getattr(part, "calibrated_classifiers_", ())) == 1
    return single and (_is_frozen(part.estimator) or _is_prefit(part))


def _without_calibration(original: Any) -> Any:
    if _calibrates_fitted_model(original):
        return original.estimator
    if hasattr(original, "steps") and _calibrates_fitted_model(last := original.steps[-1][1]):
        bare = copy.copy(original)
        bare.steps = [*original.steps[:-1], (original.steps[-1][0], last.estimator)]
        return bare
    return original


def _calibrated_as(original: Any, fitted: Any) -> Any:
    """Puts the owner's calibration curve on a clone of the model beneath it."""
    # Which records she calibrated on is not known. A curve fitted on others could put the
    # references' scores on another scale than hers.
    if hasattr(original, "steps") and _calibrates_fitted_model(last := original.steps[-1][1]):
        fitted.steps[-1] = fitted.steps[-1][0], _calibrated_as(last, fitted.steps[-1][1])
        return fitted
    if not _calibrates_fitted_model(original) or not np.array_equal(
        fitted.classes_, original.classes_
    ):
        return fitted
    calibrated, curve = copy.copy(original), copy.copy(original.calibrated_classifiers_[0])
    calibrated.estimator = curve.estimator = fitted
    calibrated.calibrated_classifiers_ = [curve]
    return calibrated


def settings_hash(estimator: Any) -> str:
    """A hash of how it is trained. It may differ for equal estimators, which costs only time."""
    import cloudpickle
    import joblib

    try:
        return str(joblib.hash(unfitted(estimator)))
    except pickle.PicklingError:  # it holds a lambda
        return digest(np.frombuffer(cloudpickle.dumps(unfitted(estimator)), np.uint8))
