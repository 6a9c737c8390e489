"""How many rows a model was trained on, for the libraries whose models record that."""

from typing import Any


def rows_fitted(model: Any) -> int | None:
    """Reads the count of a fitted estimator or Booster, or of a Pipeline's last step."""
    if hasattr(model, "steps"):
        return rows_fitted(model.steps[-1][1])
    if hasattr(model, "get_leaf_weights"):
        return _of_catboost(model)
    if hasattr(model, "booster_"):
        return rows_fitted(model.booster_)
    if hasattr(model, "model_to_string"):
        return _of_lightgbm(model)
    if hasattr(model, "n_samples_fit_"):  # nearest neighbours
        return int(model.n_samples_fit_)
    if isinstance(trees := getattr(model, "estimators_", None), list) and trees:
        return rows_fitted(trees[0])
    if hasattr(model, "tree_"):
        # A forest's draw with replacement is as large as the data, and is kept as weights.
        return round(float(model.tree_.weighted_n_node_samples[0]))
    return None


def _of_catboost(model: Any) -> int | None:
    try:
        rows_in_leaves = model.get_leaf_weights()
    except AssertionError:  # CatBoost's own, for a model of more than two classes
        return None
    return round(float(rows_in_leaves.sum()) / int(model.tree_count_))


def _of_lightgbm(booster: Any) -> int | None:
    trees = booster.dump_model(num_iteration=1)["tree_info"]
    count: int | None = trees[0]["tree_structure"].get("internal_count") if trees else None
    return count
