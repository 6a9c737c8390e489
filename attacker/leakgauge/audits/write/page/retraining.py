"""Which of the model's own settings to change, so that it learns less of single records.

One name means different things in different estimators, and some settings do nothing without
another. So the kind of estimator is first told from the names of all its settings.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from leakgauge.audits.judge.result import AuditResult

Settings = Mapping[str, Any]
_MOST_CHANGES = 2
# LightGBM's names for one setting. The first that is present wins.
_LIGHTGBM_LEAF = (
    *("min_data_in_leaf", "min_data", "min_samples_leaf", "min_data_per_leaf"),
    "min_child_samples",
)


class Change(NamedTuple):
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


def reads_tokens(result: AuditResult) -> bool:
    return bool(result.service.spec.max_tokens or result.service.spec.is_language_model)


def how_to_retrain(result: AuditResult) -> str:
    if changes := [*_changes(result.settings)][:_MOST_CHANGES]:
        return ", or ".join(map(str, changes))
    if reads_tokens(result):
        return "remove repeated texts, and tune for fewer epochs or at a lower learning rate"
    if result.is_network:
        return "train for fewer epochs, with more weight decay, or with differential privacy"
    return "use a simpler model, or train it with differential privacy"


def _changes(own: Settings) -> Iterator[Change | str]:
    """The most direct first. There are none for an estimator that is not known."""
    if "subsample_for_bin" in own or "bin_construct_sample_cnt" in own:
        return _of_lightgbm(own)
    if {"booster", "objective", "reg_lambda"} <= own.keys():
        return _of_xgboost(own)
    if _number(own.get("min_samples_leaf")):
        return _of_trees(own)
    if "bootstrap_features" in own and "max_samples" in own:
        return _smaller_samples(own)
    if _number(own.get("n_neighbors")) and "weights" in own:
        return _of_neighbours(own)
    if "hidden_layer_sizes" in own and _number(own.get("alpha")) is not None:
        return iter([Change("alpha", own["alpha"], max(10, 3 * own["alpha"]))])
    if "fit_intercept" in own:
        return _of_linear_model(own)
    return iter([])


def _of_lightgbm(own: Settings) -> Iterator[Change]:
    name = next((name for name in _LIGHTGBM_LEAF if own.get(name) is not None), _LIGHTGBM_LEAF[0])
    leaf = _number(own.get(name))
    yield Change(name, leaf, max(50, 3 * (leaf or 0)))
    yield from _shallower(own, _number(own.get("num_leaves")))


def _of_xgboost(own: Settings) -> Iterator[Change | str]:
    if own["booster"] == "gblinear":
        yield from _of_linear_model({})
        return
    # It sums hessians, which are 1 a record for a regressor and far less for a classifier.
    least = 50 if str(own.get("objective")).startswith("reg:sq") else 10
    weight = _number(own.get("min_child_weight"))
    yield Change("min_child_weight", weight, max(least, round(3 * (weight or 0))))
    yield from _shallower(own, _number(own.get("max_leaves")))


def _of_trees(own: Settings) -> Iterator[Change]:
    """Of scikit-learn's trees, forests and boosted trees."""
    leaf = own["min_samples_leaf"]
    if leaf >= 1:
        yield Change("min_samples_leaf", leaf, max(20, 3 * leaf))
    elif leaf < 0.15:  # a share of the records
        yield Change("min_samples_leaf", leaf, max(0.05, 3 * leaf))
    if own.get("bootstrap") and "max_samples" in own:  # which is refused without bootstrap
        yield from _smaller_samples(own)
    yield from _shallower(own, own.get("max_leaf_nodes"))


def _smaller_samples(own: Settings) -> Iterator[Change]:
    now = own["max_samples"]
    if now is None or isinstance(now, float):
        yield Change("max_samples", now, (now or 1) / 5)
    elif (_number(now) or 0) >= 10:  # a count of records
        yield Change("max_samples", now, now // 5)


def _shallower(own: Settings, most_leaves: float | None) -> Iterator[Change]:
    """A depth that binds, also where the trees are already held to a number of leaves."""
    depth = _number(own.get("max_depth"))
    depth = depth if depth and depth > 0 else None
    by_leaves = math.log2(most_leaves) if most_leaves and most_leaves > 0 else math.inf
    if (reached := min(depth or math.inf, by_leaves)) >= 2:
        yield Change("max_depth", depth, int(min(3, reached / 2)))


def _of_neighbours(own: Settings) -> Iterator[Change]:
    if own["weights"] in ("uniform", None):
        yield Change("n_neighbors", own["n_neighbors"], max(20, 4 * own["n_neighbors"]))
    else:
        # A member is at no distance from itself, and so outweighs any number of neighbours.
        yield Change("weights", own["weights"], "uniform")


def _of_linear_model(own: Settings) -> Iterator[Change | str]:
    # A stronger L2 penalty mostly rescales a linear model's outputs. An attacker with reference
    # models then identifies as many members, or more. What helps is fewer weights.
    is_l1 = "selection" in own and own.get("l1_ratio") != 0
    if is_l1 and _number(own.get("alpha")) is not None:
        yield Change("alpha", own["alpha"], max(0.1, 10 * own["alpha"]))
    yield "fit it on fewer columns, keeping those that predict best"


def _number(value: Any) -> float | None:
    """A setting as a number, if it is one. An XGBoost Booster states its own as text."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
