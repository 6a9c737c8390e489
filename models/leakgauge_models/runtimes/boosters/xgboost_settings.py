"""The settings of an XGBoost model's training. Its file has few, but its trees show more."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.runtimes import learned_numbers

_UNSEEN = ["subsample", "colsample_bytree", "reg_alpha"]
_RECORD = "leakgauge_settings"
_LEARNED = "learned"  # the record's key for the hash of the trees that it is true of
_IN_THE_FILE = ("booster", "objective", "num_class", "num_parallel_tree")
_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")  # stated only where set
_ALIASES = ("eta", "lambda", "alpha", "min_split_loss")
# How nearly the leaves must follow from their parents, for each setting to be believed.
_MAX_ERROR_FOR_RATE = 0.05
_MAX_ERROR_FOR_LAMBDA = 0.001
_MAX_TREES = 300


class Recovered(NamedTuple):
    settings: dict[str, Any]
    assumptions: list[str]
    is_guessed: bool = False  # whether some settings are defaults, for want of a record


def stated_settings(booster: Any) -> dict[str, Any]:
    """Reads what a Booster says of its training. One loaded from a file says the defaults."""
    learner = json.loads(booster.save_config())["learner"]
    method = learner["gradient_booster"]
    trees = method.get("gbtree", method)
    stated = {**trees.get("tree_train_param", {}), **method.get("dart_train_param", {})}
    if method["name"] == "gblinear":
        stated |= method["updater"]["linear_train_param"]
    for group in learner["objective"].values():
        if isinstance(group, dict):
            stated |= group
    stated = {
        name: value
        for name, value in stated.items()
        if name not in _ALIASES and value not in ("", "()")
    }
    if "gbtree_train_param" in trees:
        stated["tree_method"] = trees["gbtree_train_param"]["tree_method"]
        stated["num_parallel_tree"] = trees["gbtree_model_param"]["num_parallel_tree"]
    return stated | {
        "booster": method["name"],
        "objective": learner["objective"]["name"],
        "num_class": learner["learner_model_param"]["num_class"],
    }


def target_count(booster: Any) -> int:
    """Counts the columns that its labels had in training."""
    return int(json.loads(booster.save_config())["learner"]["learner_model_param"]["num_target"])


def record_settings(booster: Any, settings: dict[str, Any]) -> None:
    """Stores the settings that a file would lose, so that its clones can train as it did."""
    kept = _recordable(settings, booster) | {_LEARNED: learned_numbers.of_xgboost(booster)}
    booster.set_attr(**{_RECORD: json.dumps(kept)})


def _recordable(settings: dict[str, Any], booster: Any) -> dict[str, Any]:
    """Keeps the settings that shape the model, so that a record can ask for nothing else."""
    names = {*stated_settings(booster), *_CONSTRAINTS}.difference(_IN_THE_FILE)
    return {
        name: value
        for name, value in settings.items()
        if name in names and isinstance(value, str | int | float)
    }


def _record_of(booster: Any) -> dict[str, Any]:
    """Reads the record of settings. It is empty if there is none, or it is damaged."""
    with suppress(ValueError, RecursionError):
        record = json.loads(booster.attr(_RECORD) or "{}")
        if isinstance(record, dict):
            return record
    return {}


def recover(booster: Any) -> Recovered:
    """Returns the Booster's own settings, or what its trees show where it has only a file's."""
    stated = stated_settings(booster)
    reloaded = type(booster)(model_file=booster.save_raw())
    weights = "XGBoost records no weights of records, so none were used."
    record = _record_of(booster)
    recorded = Recovered(stated | _recordable(record, booster), [weights])
    if _LEARNED in record and record[_LEARNED] == learned_numbers.of_xgboost(booster):
        return recorded
    if stated != stated_settings(reloaded):
        return Recovered(stated, [weights])
    if record and _LEARNED not in record:  # as earlier releases wrote it
        return recorded
    return _guessed(booster, stated)


def _guessed(booster: Any, stated: dict[str, Any]) -> Recovered:
    """Replaces the defaults in `stated` by whatever the trees show."""
    method = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    trees = method.get("gbtree", method)["model"].get("trees", [])[:_MAX_TREES]
    shown = _shown_by([tree for tree in trees if len(tree["left_children"]) > 1])
    if "learning_rate" in shown:
        shown["learning_rate"] *= int(stated["num_parallel_tree"])
    lacking = [name for name in ("learning_rate", "reg_lambda") if name not in shown] + _UNSEEN
    assumptions = []
    if shown:
        listed = ", ".join(f"{name} {value:.3g}" for name, value in shown.items())
        assumptions.append(f"These settings would grow the model's trees, and were used: {listed}.")
    assumptions.append(
        f"The model lacks {', '.join(lacking)}, any monotone or interaction constraints "
        "and any weights, so defaults were used."
    )
    return Recovered(stated | shown, assumptions, is_guessed=True)


def _shown_by(trees: list[dict[str, Any]]) -> dict[str, Any]:
    if not trees:
        return {}
    # The tightest limits that would have grown these same trees.
    gains = (np.array(tree["loss_changes"])[np.array(tree["left_children"]) >= 0] for tree in trees)
    limits = {
        "max_depth": max(map(_depth, trees)),
        "min_child_weight": round(min(min(tree["sum_hessian"]) for tree in trees), 2),
        "gamma": max(0.0, round(float(min(map(np.min, gains))), 2)),
    }
    return limits | _rate_and_lambda(np.concatenate([_forks(tree) for tree in trees], axis=1))


def _depth(tree: dict[str, Any]) -> int:
    children = np.array([tree["left_children"], tree["right_children"]])
    level = np.array([0])
    depth = -1
    # The second test ends the walk of a damaged tree that has a loop.
    while len(level) and depth < children.shape[1]:
        below = children[:, level]
        level = np.unique(below[below >= 0])
        depth += 1
    return depth


def _forks(tree: dict[str, Any]) -> Array:
    """Describes each parent of two leaves, as [6, parents].

    The rows are its weight and hessian, and then each leaf's value and hessian.
    """
    left = np.array(tree["left_children"])
    right = np.array(tree["right_children"])
    weight = np.array(tree["base_weights"])
    value = np.array(tree["split_conditions"])  # where a leaf keeps its value
    hessian = np.array(tree["sum_hessian"])
    parents = np.flatnonzero((left >= 0) & (left[left] < 0) & (left[right] < 0))
    rows = [weight[parents], hessian[parents]]
    for leaves in (left[parents], right[parents]):
        rows += [value[leaves], hessian[leaves]]
    return np.stack(rows)


def _rate_and_lambda(forks: Array) -> dict[str, float]:
    """Solves for η and λ. A parent's gradient, −w(H + λ), is its leaves', whose values are ηw."""
    weight, hessian, left, left_hessian, right, right_hessian = forks
    terms = np.column_stack([weight * hessian, weight, -left - right])  # by η, ηλ and λ
    wanted = left * left_hessian + right * right_hessian
    solution, _, rank, _ = np.linalg.lstsq(terms, wanted)
    error = np.linalg.norm(terms @ solution - wanted) / (np.linalg.norm(wanted) or 1)
    if rank < terms.shape[1] or error > _MAX_ERROR_FOR_RATE or solution[0] <= 0:
        return {}
    found = {"learning_rate": float(f"{solution[0]:.3g}")}
    if error < _MAX_ERROR_FOR_LAMBDA:
        found["reg_lambda"] = max(0.0, round(solution[2], 2))
    return found
