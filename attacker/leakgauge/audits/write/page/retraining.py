"""Which of the model's own settings to change, so that it learns less of single records.

One name means different things in different estimators, and some settings do nothing without
another. So the kind of estimator is first told from the names of all its settings.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Settings = Mapping[str, Any]
_MOST_ADJUSTMENTS = 2
# LightGBM's names for one setting. The first that is present wins.
_LIGHTGBM_LEAF = (
    "min_data_in_leaf",
    "min_data",
    "min_samples_leaf",
    "min_data_per_leaf",
    "min_child_samples",
)


class _Adjustment(NamedTuple):
    name: str
    now: Any  # None where it is unset, or sets no limit
    to: Any

    def __str__(self) -> str:
        if isinstance(self.to, str):
            return f"set {self.name} to {self.to!r}"
        if self.now is None:
            return f"set {self.name} to about {self.to:g}"
        verb = "raise" if self.to > self.now else "lower"
        return f"{verb} {self.name} from {self.now:g} to about {self.to:g}"


def how_to_retrain(settings: Settings, reads_tokens: bool, is_network: bool) -> str:
    """Says how to retrain a model with these settings, as a clause in the imperative."""
    if adjustments := list(_adjustments(settings))[:_MOST_ADJUSTMENTS]:
        return ", or ".join(map(str, adjustments))
    if reads_tokens:
        return "remove repeated texts, and tune for fewer epochs or at a lower learning rate"
    if is_network:
        return "train for fewer epochs, with more weight decay, or with differential privacy"
    return "use a simpler model, or train it with differential privacy"


def _adjustments(settings: Settings) -> Iterator[_Adjustment | str]:
    """Gives the most direct first. There are none for an estimator that is not known."""
    if "subsample_for_bin" in settings or "bin_construct_sample_cnt" in settings:
        return _of_lightgbm(settings)
    if "l2_leaf_reg" in settings:
        return _of_catboost(settings)
    if {"booster", "objective", "reg_lambda"} <= settings.keys():
        return _of_xgboost(settings)
    if _number(settings.get("min_samples_leaf")):
        return _of_trees(settings)
    if "bootstrap_features" in settings and "max_samples" in settings:
        return _smaller_samples(settings)
    if _number(settings.get("n_neighbors")) and "weights" in settings:
        return _of_neighbours(settings)
    if "hidden_layer_sizes" in settings and _number(settings.get("alpha")) is not None:
        return iter([_Adjustment("alpha", settings["alpha"], max(10, 3 * settings["alpha"]))])
    if "fit_intercept" in settings:
        return _of_linear_model(settings)
    return iter([])


def _of_lightgbm(settings: Settings) -> Iterator[_Adjustment]:
    name = next(
        (name for name in _LIGHTGBM_LEAF if settings.get(name) is not None), _LIGHTGBM_LEAF[0]
    )
    leaf = _number(settings.get(name))
    yield _Adjustment(name, leaf, max(50, 3 * (leaf or 0)))
    yield from _shallower(settings, _number(settings.get("num_leaves")))


def _of_xgboost(settings: Settings) -> Iterator[_Adjustment | str]:
    if settings["booster"] == "gblinear":
        yield from _of_linear_model({})
        return
    # It sums hessians, which are 1 a record for a regressor and far less for a classifier.
    least = 50 if str(settings.get("objective")).startswith("reg:sq") else 10
    weight = _number(settings.get("min_child_weight"))
    yield _Adjustment("min_child_weight", weight, max(least, round(3 * (weight or 0))))
    yield from _shallower(settings, _number(settings.get("max_leaves")))


def _of_catboost(settings: Settings) -> Iterator[_Adjustment]:
    depth = _number(settings.get("depth"))
    if depth is not None and depth >= 2:
        yield _Adjustment("depth", depth, int(min(3, depth / 2)))
    penalty = _number(settings["l2_leaf_reg"])
    yield _Adjustment("l2_leaf_reg", penalty, max(100, 10 * (penalty or 0)))


def _of_trees(settings: Settings) -> Iterator[_Adjustment]:
    """The adjustments for scikit-learn's trees, forests and boosted trees."""
    leaf = settings["min_samples_leaf"]
    if leaf >= 1:
        yield _Adjustment("min_samples_leaf", leaf, max(20, 3 * leaf))
    elif leaf < 0.15:  # a share of the records
        yield _Adjustment("min_samples_leaf", leaf, max(0.05, 3 * leaf))
    if (
        settings.get("bootstrap") and "max_samples" in settings
    ):  # which is refused without bootstrap
        yield from _smaller_samples(settings)
    yield from _shallower(settings, settings.get("max_leaf_nodes"))


def _smaller_samples(settings: Settings) -> Iterator[_Adjustment]:
    now = settings["max_samples"]
    if now is None or isinstance(now, float):
        yield _Adjustment("max_samples", now, (now or 1) / 5)
    elif (_number(now) or 0) >= 10:  # a count of records
        yield _Adjustment("max_samples", now, now // 5)


def _shallower(settings: Settings, most_leaves: float | None) -> Iterator[_Adjustment]:
    """A depth that binds, also where the trees are already held to a number of leaves."""
    depth = _number(settings.get("max_depth"))
    if depth is not None and depth <= 0:  # which sets no limit
        depth = None
    by_leaves = math.log2(most_leaves) if most_leaves and most_leaves > 0 else math.inf
    reached = min(depth or math.inf, by_leaves)
    if reached >= 2:
        yield _Adjustment("max_depth", depth, int(min(3, reached / 2)))


def _of_neighbours(settings: Settings) -> Iterator[_Adjustment]:
    if settings["weights"] in ("uniform", None):
        yield _Adjustment(
            "n_neighbors", settings["n_neighbors"], max(20, 4 * settings["n_neighbors"])
        )
    else:
        # A member is at no distance from itself, and so outweighs any number of neighbours.
        yield _Adjustment("weights", settings["weights"], "uniform")


def _of_linear_model(settings: Settings) -> Iterator[_Adjustment | str]:
    # A stronger L2 penalty mostly rescales a linear model's outputs. An attacker with reference
    # models then identifies as many members, or more. What helps is fewer weights.
    is_l1 = "selection" in settings and settings.get("l1_ratio") != 0
    if is_l1 and _number(settings.get("alpha")) is not None:
        yield _Adjustment("alpha", settings["alpha"], max(0.1, 10 * settings["alpha"]))
    yield "fit it on fewer columns, keeping those that predict best"


def _number(value: Any) -> float | None:
    """A setting as a number, if it is one. An XGBoost Booster states its own as text."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
