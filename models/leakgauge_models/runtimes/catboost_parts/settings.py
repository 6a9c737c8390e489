"""The settings with which a CatBoost model is trained again, alone or inside an estimator.

A model records both the settings that its owner gave and those that CatBoost then chose. Several
of the chosen ones depend on the number of trees, so a clone with fewer trees must state them.
"""

import io
import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from leakgauge_models.common import optional_module

Settings = dict[str, Any]
ITERATIONS = "iterations"
# CatBoost chooses these by the number of trees that it is asked for.
_CHOSEN_BY_LENGTH = ("learning_rate", "leaf_estimation_iterations", "max_ctr_complexity")
# It chooses these by the data, the loss, the device or its own release.
_CHOSEN_OTHERWISE = (
    "loss_function",
    "depth",
    "l2_leaf_reg",
    "random_strength",
    "boosting_type",
    "bootstrap_type",
    "subsample",
    "bagging_temperature",
    "border_count",
    "one_hot_max_size",
)
_OF_CATEGORIES = ("one_hot_max_size", "max_ctr_complexity")
# Settings of one training, and not of the model. Those that name files or machines are among them.
_LEFT_OUT = (
    "od_",
    "best_model",
    "metric",
    "snapshot",
    "verbos",
    "logging",
    "_file",
    "_log",
    "train_dir",
    "input_borders",
    "output_borders",
    "random_seed",
    "thread_count",
    "used_ram_limit",
    "devices",
    "node_",
    "metadata",
    "callbacks",
)
_GPU_SETTINGS = (
    "task_type",
    "gpu_ram_part",
    "gpu_cat_features_storage",
    "pinned_memory_size",
    "data_partition",
    "ctr_history_unit",
    "fold_size_loss_normalization",
    "add_ridge_penalty_to_loss_function",
)
# Values that only a GPU can train with, as they start.
_GPU_VALUES = {
    "bootstrap_type": ("Poisson",),
    "score_function": ("Newton", "LOOL2", "SolarL2", "SatL2"),
}
_GPU_STATISTICS = ("FeatureFreq", "FloatTargetMeanValue")
_SYNONYMS = {
    "n_estimators": ITERATIONS,
    "num_boost_round": ITERATIONS,
    "num_trees": ITERATIONS,
    "eta": "learning_rate",
    "max_depth": "depth",
    "reg_lambda": "l2_leaf_reg",
    "random_state": "random_seed",
}
_PRINTING = ("verbose", "verbose_eval", "silent", "metric_period")


def import_catboost() -> Any:
    return optional_module("catboost", "catboost")


def is_catboost(step: Any) -> bool:
    return hasattr(step, "get_cat_feature_indices")


def records_training(model: Any) -> bool:
    """Whether it is a CatBoost model that records its settings, as a sum of models does not."""
    return is_catboost(model) and model.is_fitted() and "params" in model.get_metadata()


def loss_of(model: Any) -> str:
    """Names a fitted model's loss, without its parameters. It is "" if none is recorded."""
    metadata = model.get_metadata()
    if "params" in metadata:
        return str(json.loads(metadata["params"]).get("loss_function", {}).get("type", ""))
    return str(json.loads(metadata.get("loss_function", "{}")).get("type", ""))


def recipe_of(model: Any) -> Settings:
    """Gives the settings that train this model again, with no validation set."""
    given = json.loads(model.get_metadata()["params"]).get("flat_params", {})
    used = model.get_all_params()
    recipe = {
        name: value for name, value in given.items() if not any(part in name for part in _LEFT_OUT)
    }
    for name in (*_CHOSEN_BY_LENGTH, *_CHOSEN_OTHERWISE):
        if name in used and name not in recipe:
            recipe[name] = _as_written(used[name])
    if not model.get_cat_feature_indices():
        recipe = {name: value for name, value in recipe.items() if name not in _OF_CATEGORIES}
    return recipe | {ITERATIONS: model.tree_count_}


def fixed_length(model: Any) -> Settings:
    """Gives the settings that train just the model's trees, with no validation set."""
    recipe = recipe_of(model)
    kept = {name: recipe[name] for name in (ITERATIONS, *_CHOSEN_BY_LENGTH) if name in recipe}
    return kept | {"use_best_model": False}


def lacks_its_gpu(settings: Mapping[str, Any]) -> bool:
    """Whether these settings ask for a GPU, and this machine has none."""
    return settings.get("task_type") == "GPU" and not _gpu_count()


def for_cpu(settings: Mapping[str, Any]) -> Settings:
    """Leaves out whatever CatBoost refuses without a GPU."""
    return {name: value for name, value in settings.items() if not _needs_gpu(name, value)}


def for_reference(seed: int) -> Settings:
    """Gives settings that seed a clone, and keep it quiet and off the disk."""
    return {
        "random_seed": seed,
        "thread_count": thread_count(),
        "logging_level": "Silent",
        "allow_writing_files": False,
    }


def muted() -> dict[str, Any]:
    """Gives arguments of `fit` that swallow the warnings which even a silent model prints."""
    return {"log_cout": io.StringIO(), "log_cerr": io.StringIO()}


def thread_count() -> int:
    """CatBoost ignores OMP_NUM_THREADS, by which each worker is given its share of the cores."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdigit() and int(stated) else -1


def unfitted_copy(model: Any) -> Any:
    """Makes a new estimator with the same settings, each under its main name.

    CatBoost refuses a setting that it is given under two names.
    """
    settings = {
        _SYNONYMS.get(name, name): value
        for name, value in model.get_params().items()
        if name not in _PRINTING
    }
    if any(name in model.get_params() for name in _PRINTING):
        settings["logging_level"] = "Silent"
    return type(model)().set_params(**settings)


def _needs_gpu(name: str, value: Any) -> bool:
    if name in _GPU_SETTINGS:
        return True
    if name in _GPU_VALUES:
        return str(value).startswith(_GPU_VALUES[name])
    return "ctr" in name and any(kind in str(value) for kind in _GPU_STATISTICS)


@cache
def _gpu_count() -> int:
    return int(optional_module("catboost.utils", "catboost").get_gpu_device_count())


def _as_written(value: Any) -> Any:
    """CatBoost keeps settings as float32, and so states 0.8 as 0.8000000119."""
    return float(str(np.float32(value))) if isinstance(value, float) else value
