"""The remedies for scikit-learn's estimators and for Boosters: their own regularisation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from leakgauge.remedies.options import Ladder, Option, rounded
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import Runtime
from leakgauge_models.runtimes.boosters.base import ROUNDS, BoosterRuntime
from leakgauge_models.runtimes.catboost_parts.settings import ITERATIONS, is_catboost
from leakgauge_models.runtimes.estimators.calibrating import last_of
from leakgauge_models.runtimes.estimators.clones import without_early_stopping
from leakgauge_models.runtimes.estimators.learners import Learner, learners_of, settled
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.tasks import Task

Settings = dict[str, Any]
_SAMPLED = (0.02, 0.035, 0.05, 0.08, 0.12, 0.18, 0.27, 0.4, 0.6)  # of the records, by each tree
_LEAVES = (200, 100, 50, 25, 12, 6, 3)  # records, for 2,000 members
_FACTORS = (1000, 300, 100, 30, 10, 3)  # on a penalty
_FACTORS_ON_C = (10_000, 3000, *_FACTORS)
_SHORTER = (0.05, 0.1, 0.2, 0.35, 0.6)  # of the rounds or epochs
LEAF_SETTINGS = ("min_samples_leaf", "min_data_in_leaf", "min_child_samples")
ROUND_SETTINGS = (ROUNDS, "n_estimators", "max_iter", ITERATIONS)
PENALTY_SETTINGS = ("reg_lambda", "lambda_l2", "l2_regularization", "l2_leaf_reg")
_DEPTH_SETTINGS = ("max_depth", "depth")
_MOST_ONE_HOT = 255  # categories of a column, which is the most that CatBoost takes on a GPU
_RARE = 0.7  # a class is rare below this much of an even share
_WEIGHTINGS = {"strong": 0.5, "mild": 0.25}  # the power of a class's share
_CATBOOST_WEIGHTS = ("class_weights", "auto_class_weights", "scale_pos_weight")


def ladders_for(runtime: Runtime, members: Dataset, task: Task) -> list[Ladder]:
    """The ladders for a model. Where classes are uneven, also with weights on the rare ones."""
    learners = learning_parts(runtime)
    by_learner = [_ladders(learner.estimator, len(members)) for learner in learners]
    if not any(by_learner):
        names = " and ".join(type(learner.estimator).__name__ for learner in learners)
        raise LeakgaugeError(
            f"{names} has no setting that harden knows how to tighten. Use a kind of model that "
            "has a penalty, such as Ridge or LogisticRegression, and give it with --like."
        )
    shares = np.bincount(members.y, minlength=len(members.classes)) / len(members)
    has_rare_class = shares[shares > 0].min() < _RARE / np.count_nonzero(shares)
    is_uneven = task.scores_classes and has_rare_class
    ladders: list[Ladder] = []
    # The learners of an ensemble are tightened together.
    for number, together in enumerate(zip_longest(*by_learner, fillvalue=())):
        if is_uneven:
            # Mild weights are tried only on the first ladder, to keep the search short.
            for weighting in ("strong", "mild") if number == 0 else ("strong",):
                power = _WEIGHTINGS[weighting]
                weights = [_weights(learner, shares, power) for learner in learners]
                if any(weights):
                    ladders.append(_joined(learners, together, weights, weighting))
        ladders.append(_joined(learners, together, [{} for _ in learners], ""))
    return ladders


def learning_parts(runtime: Runtime) -> list[Learner]:
    """The parts of a model that learn from the records. A Booster is its own one part."""
    if not isinstance(runtime, EstimatorRuntime):
        return [Learner("", runtime, [])]
    learners = learners_of(runtime.estimator)
    # "Fewer rounds" are fewer than early stopping kept, and not than it was allowed.
    kept = without_early_stopping(settled(runtime.estimator))
    if kept:
        settings = {key.rpartition("__")[2]: value for key, value in kept.items()}
        learners[0].estimator.set_params(**settings)
    if is_catboost(last_of(settled(runtime.estimator))):
        # It lists only the settings that it was given, and the fitted one knows the others.
        learners[0].estimator.set_params(**runtime.settings())
    return learners


def settings_of(learner: Any) -> Settings:
    if isinstance(learner, BoosterRuntime):
        return learner.settings() | {learner.rounds_setting: learner.rounds}
    return dict(learner.get_params(deep=False)) if hasattr(learner, "get_params") else {}


def _joined(
    learners: Sequence[Learner],
    ladders: Sequence[Sequence[Settings]],
    weights: Sequence[Settings],
    weighting: str,
) -> Ladder:
    """Joins a ladder and some weights of each learner into one ladder for the whole model."""
    joined = []
    for rungs in zip_longest(*ladders, fillvalue={}):
        settings: Settings = {}
        for learner, rung, weight in zip(learners, rungs, weights, strict=True):
            settings |= {learner.prefix + key: value for key, value in (rung | weight).items()}
        joined.append(Option(settings, weighting))
    return joined


def _ladders(learner: Any, records: int) -> list[list[Settings]]:
    """The ladders of one learner, whose kind is told from the names of its settings."""
    current = settings_of(learner)
    if is_forest(current):
        ladders = _of_forest(current, records)
    elif is_of_catboost(current):
        ladders = _of_catboost(current, records)
    elif is_boosting(current):
        ladders = _of_boosting(current, records)
    else:
        ladders = _of_others(current, records)
    return [ladder for ladder in ladders if ladder]


def is_forest(current: Settings) -> bool:
    """Whether these are the settings of a forest, or of other bagging."""
    return "max_samples" in current


def is_boosting(current: Settings) -> bool:
    has_rounds = "learning_rate" in current and any(name in current for name in ROUND_SETTINGS)
    uses_sgd = {"alpha", "power_t"} <= current.keys()  # as a linear model or a network does
    return has_rounds and not uses_sgd


def is_of_catboost(current: Settings) -> bool:
    return {ITERATIONS, "learning_rate", "depth", "l2_leaf_reg"} <= current.keys()


def _of_forest(current: Settings, records: int) -> Iterator[list[Settings]]:
    """Mainly gives each tree fewer records, since one that few trees saw moves the vote little."""
    now = current["max_samples"] or 1.0
    share_now = now if isinstance(now, float) else now / records
    bootstrap = {} if current["bootstrap"] else {"bootstrap": True}
    sampled = [
        {"max_samples": share, **bootstrap}
        for share in _SAMPLED
        if share < share_now and share * records >= 10
    ]
    yield sampled
    if current.get("max_features") in ("sqrt", "log2"):
        # Small samples leave few splits, so each must be a good one.
        yield [rung | {"max_features": 0.5} for rung in sampled]
    yield _larger_leaves(current, records)


def _of_boosting(current: Settings, records: int) -> Iterator[list[Settings]]:
    rounds = next(name for name in ROUND_SETTINGS if name in current)
    counts = sorted({max(1, round(share * (current[rounds] or 100))) for share in _SHORTER})
    leaves = _larger_leaves(current, records)
    yield leaves
    shallow = _less_depth(current)
    yield shallow
    if leaves and shallow:  # then also a little of both, with fewer rounds
        yield [{rounds: count, **leaves[len(leaves) // 2], **shallow[-1]} for count in counts]
    yield [{rounds: count} for count in counts]
    if penalty := next((name for name in PENALTY_SETTINGS if name in current), None):
        now = float(current[penalty] or 0)
        yield [{penalty: float(value)} for value in _FACTORS if value > now]


def _less_depth(current: Settings) -> list[Settings]:
    name = next((name for name in _DEPTH_SETTINGS if name in current), None)
    if name is None:
        return []
    now = int(current[name] or -1)  # 0 or less sets no limit
    return [{name: depth} for depth in (1, 2, 3, 4) if not 0 < now <= depth]


def _of_catboost(current: Settings, records: int) -> Iterator[list[Settings]]:
    """The ladders of any boosting, and one that keeps the members' labels out of its tables.

    CatBoost stores the labels' counts for each category, and for combinations of them. Where few
    members share one, those counts give their labels away, however small the trees are.
    """
    if current.get("grow_policy", "SymmetricTree") == "SymmetricTree":
        current = {name: value for name, value in current.items() if name not in LEAF_SETTINGS}
    else:
        current = {"min_data_in_leaf": 1} | current  # which only the other kinds of trees obey
    yield from _of_boosting(current, records)
    if one_hot := one_hot_categories(current):
        # A column with too many categories for that gets counts of its records alone.
        without_labels = one_hot | {"simple_ctr": "Counter"}
        yield [without_labels | rung for rung in (*_less_depth(current), {})]


def one_hot_categories(current: Settings) -> Settings:
    """Has CatBoost encode categories one-hot where it can, and count no combinations of them."""
    if "one_hot_max_size" not in current:
        return {}
    most = max(_MOST_ONE_HOT, current["one_hot_max_size"])
    return {"one_hot_max_size": most, "max_ctr_complexity": 1}


def _of_others(current: Settings, records: int) -> Iterator[list[Settings]]:
    yield _larger_leaves(current, records)
    if "n_neighbors" in current:
        counts = (factor * current["n_neighbors"] for factor in (30, 15, 8, 4, 2))
        yield [{"n_neighbors": count} for count in counts if count < records / 4]
    has_no_penalty = current.get("penalty", "l2") is None
    penalty = {"penalty": "l2"} if has_no_penalty else {}
    if "C" in current:
        now = 100 if has_no_penalty or math.isinf(current["C"]) else min(current["C"], 100)
        yield [{"C": rounded(now / factor), **penalty} for factor in _FACTORS_ON_C]
    if isinstance(current.get("alpha"), int | float):
        # A network's default is so small that it must grow further to do anything.
        now = max(current["alpha"], 0.01 if "hidden_layer_sizes" in current else 1e-4)
        yield [{"alpha": rounded(now * factor), **penalty} for factor in _FACTORS]
    if "hidden_layer_sizes" in current:
        epochs = sorted({max(1, round(share * current["max_iter"])) for share in (0.02, *_SHORTER)})
        yield [{"max_iter": count} for count in epochs]
    # These chose their penalty by cross-validation, and are given a single choice.
    if "Cs" in current:
        yield [{"Cs": [rounded(1 / factor)]} for factor in _FACTORS_ON_C]
    if "alphas" in current:
        yield [{"alphas": [10.0**power]} for power in range(4, -4, -1)]


def _larger_leaves(current: Mapping[str, Any], records: int) -> list[Settings]:
    sizes = sorted({round(size * (records / 2000) ** 0.5) for size in _LEAVES}, reverse=True)
    if name := next((name for name in LEAF_SETTINGS if name in current), None):
        now = current[name] or 1
        size_now = now * records if now < 1 else now  # a fraction is a share of the records
        return [{name: size} for size in sizes if size > size_now]
    if "min_child_weight" in current:
        # It sums hessians: 1 a record for a regressor, and about a tenth for a classifier.
        unit = 1 if "reg:" in str(current.get("objective")) else 0.1
        now = float(current["min_child_weight"] or 1)
        return [{"min_child_weight": rounded(unit * size)} for size in sizes if unit * size > now]
    return []


def _weights(learner: Learner, shares: Array, power: float) -> Settings:
    """Weights of 1 / share ** power, without which a tightened model gives up on a rare class."""
    current = settings_of(learner.estimator)
    present = np.flatnonzero(shares)
    weights = shares[present] ** -power / (shares[present] ** (1 - power)).sum()
    if is_of_catboost(current):
        has_weights = any(current.get(name) for name in _CATBOOST_WEIGHTS)
        is_strong = power == _WEIGHTINGS["strong"]  # as CatBoost's own weights by the square root
        return {"auto_class_weights": "SqrtBalanced"} if is_strong and not has_weights else {}
    if "class_weight" in current and learner.labels:
        labels = [learner.labels[number] for number in present]
        # skops reads every key of True or False back as True.
        keys = [int(label) if isinstance(label, bool) else label for label in labels]
        return {"class_weight": dict(zip(keys, map(rounded, weights), strict=True))}
    if "scale_pos_weight" in current and len(present) == 2 and not current.get("is_unbalance"):
        return {"scale_pos_weight": rounded(weights[1] / weights[0])}
    return {}
