"""Every setting in which a retrained estimator or Booster differs from the owner's recipe.

That is more than the chosen option. A clone trains for the rounds that early stopping kept, has the
settings that a search chose, and takes a default for whatever the model does not record.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from leakgauge_models.runtimes.boosters.base import ROUNDS
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.runtimes.boosters.lightgbm_models import LightGBMRuntime
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.boosters.xgboost_settings import stated_settings
from leakgauge_models.runtimes.catboost_parts import settings as catboost_settings
from leakgauge_models.runtimes.estimators.clones import without_early_stopping
from leakgauge_models.runtimes.estimators.fitted_parts import unfitted
from leakgauge_models.runtimes.estimators.learners import settled

Settings = dict[str, Any]
# What shapes an XGBoost model, and is lost when it is saved to a file.
_LOST_BY_XGBOOST = (
    "learning_rate",
    "max_depth",
    "max_leaves",
    "min_child_weight",
    "gamma",
    "max_delta_step",
    "reg_lambda",
    "reg_alpha",
    "subsample",
    "colsample_bytree",
    "colsample_bylevel",
    "colsample_bynode",
    "grow_policy",
    "tree_method",
    "max_bin",
    "max_cat_to_onehot",
    "max_cat_threshold",
    "rate_drop",
    "skip_drop",
    "one_drop",
)
_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
_USUAL_OBJECTIVES = ("binary:logistic", "multi:softprob", "reg:squarederror")


def of_estimator(estimator: Any, chosen: Mapping[str, Any]) -> Settings:
    """For `set_params` of the estimator, or of the one inside its search."""
    original = settled(estimator)
    stopping = without_early_stopping(original)
    for key, value in unfitted(original).get_params().items():
        if key.rpartition("__")[2] == "early_stopping_rounds" and value is not None:
            stopping[key] = None
    return _searched(estimator) | stopping | dict(chosen)


def of_lightgbm(runtime: LightGBMRuntime) -> Settings:
    """For the parameters of `lightgbm.train`. Its file records all the others."""
    changes = {key: value for key, value in runtime.changes.items() if key != ROUNDS}
    _, rounds = runtime.training()
    # These are the main names, which win over any alias in the owner's parameters.
    return changes | {"num_iterations": rounds, "early_stopping_round": 0}


def of_catboost(runtime: CatBoostRuntime) -> Settings:
    """For `set_params` of a CatBoost model. Its file records all the others."""
    _, rounds = runtime.training()
    fixed = catboost_settings.fixed_length(runtime.model) | {runtime.rounds_setting: rounds}
    return fixed | dict(runtime.changes)


def of_xgboost(runtime: XGBoostRuntime) -> Settings:
    """For `set_params` if it was an estimator, and otherwise for `xgboost.train`."""
    used, rounds = runtime.training()
    settings = {key: value for key, value in runtime.changes.items() if key != ROUNDS}
    if _has_lost_its_settings(runtime):
        lost = {key: _as_number(_plain(used[key])) for key in _LOST_BY_XGBOOST if key in used}
        settings = lost | dict.fromkeys(_CONSTRAINTS) | settings
    # A clone estimates its own intercept.
    if getattr(runtime.estimator, "base_score", "unknown") is not None:
        settings["base_score"] = None
    if not is_xgboost_estimator(runtime):
        return settings | {ROUNDS: rounds}
    # XGBoost's random forests have one round, and their n_estimators counts its trees.
    if rounds > 1 or int(used.get("num_parallel_tree", 1)) == 1:
        settings["n_estimators"] = rounds
    return settings | {"early_stopping_rounds": None, "callbacks": None}


def beyond_xgboost_defaults(runtime: XGBoostRuntime) -> Settings:
    """For the constructor of XGBClassifier or XGBRegressor: all that is not their default."""
    used, rounds = runtime.training()
    bare = {"objective": used["objective"], "num_class": used["num_class"], "num_feature": 1}
    defaults = stated_settings(type(runtime.booster)(bare))
    settings = {"n_estimators": rounds}
    if used["objective"] not in _USUAL_OBJECTIVES:
        settings["objective"] = used["objective"]
    for key, value in used.items():
        if (number := _as_number(_plain(value))) != _as_number(defaults.get(key)):
            settings[key] = number
    return settings


def is_xgboost_estimator(runtime: XGBoostRuntime) -> bool:
    """Whether it is an XGBClassifier or the like, or a file that one saved."""
    return runtime.estimator is not None or runtime.booster.attr("scikit_learn") is not None


def _has_lost_its_settings(runtime: XGBoostRuntime) -> bool:
    """Whether it states no more than its file would, so that clones go by what its trees show."""
    booster = runtime.booster
    return stated_settings(booster) == stated_settings(type(booster)(model_file=booster.save_raw()))


def _searched(model: Any) -> Settings:
    """The settings that a search chose, by their names in the model without the search."""
    if hasattr(model, "best_estimator_"):
        return {key: _plain(value) for key, value in model.best_params_.items()}
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        return {f"{name}__{key}": value for key, value in _searched(last).items()}
    return {}


def _plain(value: Any) -> Any:
    """Python's own number for numpy's, whose repr would need an import."""
    return value.item() if isinstance(value, np.generic) else value


def _as_number(value: Any) -> Any:
    """XGBoost states each setting as text, and 0.3 as the float32 0.300000012."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(str(np.float32(value)))
    return value
