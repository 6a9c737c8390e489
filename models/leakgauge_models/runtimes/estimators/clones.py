"""Trains an estimator again on other records, in the way that it was trained."""

import io
import pickle
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, digest
from leakgauge_models.runtimes.catboost_parts import settings as catboost_settings
from leakgauge_models.runtimes.catboost_parts.settings import is_catboost
from leakgauge_models.runtimes.estimators.fitted_columns import first_steps, is_lightgbm
from leakgauge_models.runtimes.estimators.fitted_parts import unfitted
from leakgauge_models.runtimes.functions import in_either_precision
from leakgauge_models.runtimes.pytorch.modules import is_torch_module

SEED_SETTINGS = {"random_state", "seed", "random_seed"}
_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")


def fit_clone(
    original: Any, x: Any, labels: Array, seed: int, settings: Mapping[str, Any] = {}
) -> Any:
    """Fits a clone. Every part is trained on `x`, also one that was frozen or prefit.

    It goes without any prefit calibration curve.
    """
    clone = unfitted(original)
    changes = without_early_stopping(original) | _reference_settings(clone, seed) | dict(settings)
    with redirect_stdout(io.StringIO()):
        clone.set_params(**changes)
        return _fitted(clone, original, x, labels)


def restore_jobs(clone: Any, original: Any) -> None:
    """Gives a fitted clone the original's `n_jobs` back."""
    parameters = unfitted(original).get_params()
    keys = [key for key in clone.get_params() if _bare_name(key) == "n_jobs"]
    jobs = {key: parameters[key] for key in keys if key in parameters}
    if jobs:  # a fitted CatBoost has none, and refuses set_params
        clone.set_params(**jobs)


def without_early_stopping(original: Any) -> dict[str, Any]:
    """Returns settings that train a booster for the rounds that early stopping kept.

    The booster may be the last step of a Pipeline. For any other estimator there are none.
    CatBoost always has some, since it would choose another learning rate for other settings.
    """
    if hasattr(original, "steps"):
        name, last = original.steps[-1]
        return {f"{name}__{key}": value for key, value in without_early_stopping(last).items()}
    if is_lightgbm(original) and original.best_iteration_:
        stopping = [name for name in _STOPPING if name in original.get_params()]
        return {"n_estimators": original.best_iteration_, **dict.fromkeys(stopping)}
    if catboost_settings.records_training(original):
        return catboost_settings.fixed_length(original)
    if hasattr(original, "get_booster") and hasattr(original, "best_iteration"):
        return {"n_estimators": original.best_iteration + 1, "callbacks": None}
    return {}


def settings_hash(estimator: Any) -> str:
    """Hashes how it is trained. The hash may differ for equal estimators, which costs only time."""
    import cloudpickle
    import joblib

    try:
        return str(joblib.hash(unfitted(estimator)))
    except pickle.PicklingError:  # it holds a lambda
        return digest(np.frombuffer(cloudpickle.dumps(unfitted(estimator)), np.uint8))


def _reference_settings(clone: Any, seed: int) -> dict[str, Any]:
    """Returns settings that seed a clone, and keep it quiet, on one core and off the disk."""
    changes: dict[str, Any] = {}
    for key, value in clone.get_params().items():
        name = _bare_name(key)
        if name in SEED_SETTINGS:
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
            own = catboost_settings.for_reference(seed)
            changes |= {f"{key}__{setting}": given for setting, given in own.items()}
    if is_catboost(clone):
        changes |= catboost_settings.for_reference(seed)
    return changes


def _bare_name(key: str) -> str:
    """Strips the steps from the name of a setting, as in forest__n_jobs."""
    return key.rpartition("__")[2]


def _fitted(clone: Any, original: Any, x: Any, labels: Array) -> Any:
    values = clone.get_params().values()
    if any(is_torch_module(value) and list(value.parameters()) for value in values):
        raise LeakgaugeError(
            "The estimator was given its torch network as an instance, so a clone would start "
            "from weights that have seen the members. Give it the network's class, as --like; or "
            "give your training code with --trainer, or audit with --pairs 0."
        )

    def fit(converted: Any) -> Any:
        targets = labels
        if converted is not x and labels.dtype == np.float64:
            # A network that takes float32 takes it for measurements too, in its outputs' shape.
            shape = np.shape(original.predict(converted[:2]))[1:]
            targets = labels.astype(np.float32).reshape(-1, *shape)
        return clone.fit(converted, targets, **fit_arguments(original), **_muting(clone))

    return in_either_precision(fit, x)


def _muting(clone: Any) -> dict[str, Any]:
    """Returns the arguments of `fit` that keep CatBoost quiet, also as a Pipeline's last step."""
    if hasattr(clone, "steps"):
        name, last = clone.steps[-1]
        return {f"{name}__{key}": value for key, value in _muting(last).items()}
    # A class of the owner's may have a `fit` that takes no such arguments.
    is_plain = type(clone).__module__.partition(".")[0] == "catboost"
    return catboost_settings.muted() if is_plain else {}


def fit_arguments(original: Any) -> dict[str, Any]:
    """Returns the arguments by which LightGBM and CatBoost learn of categorical columns."""
    if hasattr(original, "steps"):
        name, last = original.steps[-1]
        # Earlier steps may make other columns of other records. CatBoost is still told, since it
        # would refuse its categories as numbers.
        if list(first_steps(original)) != [last] and not is_catboost(last):
            return {}
        return {f"{name}__{key}": value for key, value in fit_arguments(last).items()}
    if is_catboost(original) and original.is_fitted():
        kinds = {
            "cat_features": original.get_cat_feature_indices(),
            "text_features": original.get_text_feature_indices(),
        }
        stated = original.get_params()
        return {name: places for name, places in kinds.items() if places and name not in stated}
    places = original.booster_.params.get("categorical_column") if is_lightgbm(original) else None
    return {"categorical_feature": places} if places else {}
