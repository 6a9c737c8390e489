"""Puts a calibration curve on a fitted classifier, with the parts of its own library alone.

A curve turns probabilities p into softmax(slope × ln(p + floor) + offsets), where `offsets` has a
number for each class. With no floor, that only scales and shifts the model's logits, so it can be
folded into the weights. The `fold` functions do that in place.
"""

import json
from typing import Any

import numpy as np

from leakgauge_models.runtimes.fresh_clones import fresh_clone


def logit_shifts(offsets: Any, width: int) -> Any:
    """Gives what is added to each of a model's logits. Two classes may share a single one."""
    return np.diff(offsets) if width == 1 else np.asarray(offsets)


def fold_into_linear(model: Any, slope: float, offsets: Any) -> None:
    """Calibrates scikit-learn's logistic regression."""
    model.coef_ *= slope
    model.intercept_ *= slope
    model.intercept_ += logit_shifts(offsets, len(model.intercept_))


def fold_into_network(model: Any, slope: float, offsets: Any) -> None:
    """Calibrates scikit-learn's MLPClassifier."""
    model.coefs_[-1] *= slope
    model.intercepts_[-1] *= slope
    model.intercepts_[-1] += logit_shifts(offsets, model.n_outputs_)


def fold_into_xgboost(booster: Any, slope: float, offsets: Any) -> None:
    """Calibrates an XGBoost Booster of trees."""
    whole = json.loads(booster.save_raw("json"))
    learner = whole["learner"]
    method = learner["gradient_booster"]
    forest = method.get("gbtree", method)["model"]
    intercepts = np.ravel(json.loads(learner["learner_model_param"]["base_score"]))
    if learner["objective"]["name"].endswith(":logistic"):
        intercepts = np.log(intercepts / (1 - intercepts))
    # The shifts go in each class's first tree, since set_params may put the intercept back.
    shifts = logit_shifts(offsets, max(forest["tree_info"]) + 1) + (slope - 1) * intercepts
    weights = method.get("weight_drop") or [1] * len(forest["trees"])  # which only DART has
    for tree, column, weight in zip(forest["trees"], forest["tree_info"], weights, strict=True):
        is_leaf = np.array(tree["left_children"]) < 0
        values = np.array(tree["split_conditions"])  # where a leaf keeps its value
        values[is_leaf] = slope * values[is_leaf] + shifts[column] / weight
        tree["split_conditions"] = values.tolist()
        shifts[column] = 0
    settings = booster.save_config()
    booster.load_model(bytearray(json.dumps(whole), "utf-8"))
    booster.load_config(settings)


def fold_into_lightgbm(booster: Any, slope: float, offsets: Any) -> None:
    """Calibrates a LightGBM Booster whose leaves are constants."""
    whole = booster.dump_model(num_iteration=-1)
    width = whole["num_tree_per_iteration"]
    steepness = float(whole["objective"].partition("sigmoid:")[2] or 1)
    shifts = logit_shifts(offsets, width) / steepness
    for number, tree in enumerate(whole["tree_info"]):
        # Trees are summed, so each class's first takes its shift, unless they are averaged.
        shift = shifts[number % width] if number < width or whole["average_output"] else 0
        for leaf in range(tree["num_leaves"]):
            value = booster.get_leaf_output(number, leaf)
            booster.set_leaf_output(number, leaf, slope * value + shift)


def fold_into_catboost(model: Any, slope: float, offsets: Any) -> None:
    """Calibrates a CatBoost classifier, which scales and shifts the sum of its trees."""
    scale, bias = model.get_scale_and_bias()
    width = 1 if np.size(bias) == 1 else len(offsets)
    shifted = slope * np.asarray(bias) + logit_shifts(offsets, width)
    model.set_scale_and_bias(slope * scale, shifted.tolist())


def stacked(model: Any, classes: Any, slope: float, offsets: Any, floor: float) -> Any:
    """Gives a fitted StackingClassifier that passes the model's answers through the curve.

    `classes` are sorted, and go with `offsets`. They may include some that the model never met.
    """
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import StackingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

    floor = max(floor, 1e-12)  # a logistic regression refuses the logarithm of 0
    is_met = np.isin(classes, model.classes_)
    weights = slope * np.eye(len(classes))[:, is_met]
    intercepts = np.where(is_met, offsets, np.add(offsets, slope * np.log(floor)))
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    # From two classes a stack takes only the second's score, p. The union gives −p and p, and
    # the scaler, which is fitted to scores of 0 and 1, makes them 1 − p + floor and p + floor.
    steps: list[Any] = []
    if method == "predict_proba":
        steps = [MinMaxScaler((floor, 1 + floor)), FunctionTransformer(np.log)]
    examples = np.eye(len(classes))[:, is_met]
    if len(classes) == 2:
        examples = examples[:, 1:]
        weights, intercepts = np.diff(weights, axis=0), np.diff(intercepts)
        if steps:
            steps.insert(0, make_union(FunctionTransformer(np.negative), FunctionTransformer()))
        else:
            weights = weights[:, 1:]
    # Each class comes twice, or scikit-learn would warn that the labels look like measurements.
    examples, labels = np.tile(examples, (2, 1)), np.tile(np.arange(len(classes)), 2)
    # The steps pass arrays, even where the owner has asked scikit-learn for DataFrames.
    curve = make_pipeline(*steps, LogisticRegression()).set_output(transform="default")
    curve.fit(examples, labels)
    curve[-1].coef_, curve[-1].intercept_ = weights, intercepts

    # Fitting on a dummy sets the stack up without a record. The real parts then take its place.
    dummy = DummyClassifier().fit(examples, labels)
    stack = StackingClassifier([("dummy", dummy)], cv="prefit").set_output(transform="default")
    stack.fit(examples, classes[labels])
    stack.estimators = [("uncalibrated", fresh_clone(model))]
    stack.final_estimator, stack.cv = fresh_clone(curve), None
    stack.estimators_, stack.final_estimator_, stack.stack_method_ = [model], curve, [method]
    stack.named_estimators_ = {}  # or skops would store the model twice
    if hasattr(model, "feature_names_in_"):
        stack.feature_names_in_ = model.feature_names_in_
    return stack
