"""Which estimators can take a calibration curve, and in which way each takes it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from leakgauge_models.common import Array, as_values, label_text
from leakgauge_models.runtimes import curves

Fold = Callable[[Any, float, Array], None]
WRAPPER = "StackingClassifier"
# A forest's probabilities move in steps, and one of 0 only says that the class is unlikely.
_FLOOR = 0.003
_SUM_OF_FLOORS = 0.03  # at most, where classes are many
# Any other class may have a rule of its own in predict(), which a wrapper would drop.
_KNOWN_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost", "imblearn", "interpret")
_XGBOOST_OBJECTIVES = ("binary:logistic", "multi:softprob", "multi:softmax")
_LIGHTGBM_OBJECTIVES = (None, "binary", "multiclass", "softmax")


def floor_for(model: Any, classes: int) -> float | None:
    """Gives the floor of a curve that suits an estimator like this, or None if no curve does."""
    learner = last_of(model)
    if _may_have_threshold(learner):
        return None
    if fold_for(learner):
        return 0.0
    if hasattr(learner, "predict_proba"):
        return min(_FLOOR, _SUM_OF_FLOORS / max(1, classes))
    scores_pairs = getattr(learner, "decision_function_shape", None) == "ovo"
    return 0.0 if hasattr(learner, "decision_function") and not scores_pairs else None


def fold_for(learner: Any) -> Fold | None:
    """Gives the function that folds a curve into this estimator's own weights, if one can."""
    name = type(learner).__name__
    if name in ("LogisticRegression", "LogisticRegressionCV"):
        # These settings may fit each class against the rest, which is no softmax.
        is_usual = getattr(learner, "multi_class", "auto") in ("auto", "deprecated")
        return curves.fold_into_linear if is_usual and learner.solver != "liblinear" else None
    if name == "MLPClassifier":
        return curves.fold_into_network
    if name in ("XGBClassifier", "XGBRFClassifier"):
        has_plain_trees = learner.booster != "gblinear" and not learner.multi_strategy
        is_plain = has_plain_trees and learner.objective in _XGBOOST_OBJECTIVES
        return _fold_into_xgboost if is_plain else None
    if name == "LGBMClassifier":
        settings = learner.get_params()
        has_linear_leaves = settings.get("linear_tree") or settings.get("linear_trees")
        is_plain = learner.objective in _LIGHTGBM_OBJECTIVES and not has_linear_leaves
        return _fold_into_lightgbm if is_plain else None
    return None


def with_curve(model: Any, slope: float, offsets: Mapping[str, float], floor: float) -> Any:
    """Calibrates a fitted estimator, which may be changed. `offsets` are by its classes' names."""
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        model.steps[-1] = name, with_curve(last, slope, offsets, floor)
        return model
    classes = _with_unmet(model.classes_, offsets) if floor else model.classes_
    in_order = np.array([offsets[label_text(label)] for label in classes])
    fold = fold_for(model)
    if fold and not floor:
        fold(model, slope, in_order)
        return model
    return curves.stacked(model, classes, slope, in_order, floor)


def is_wrapper(model: Any) -> bool:
    """Whether it has the form that `curves.stacked` gives."""
    is_stack = type(model).__name__ == WRAPPER and len(getattr(model, "estimators_", ())) == 1
    return is_stack and [name for name, _ in model.estimators] == ["uncalibrated"]


def unwrapped(model: Any) -> Any:
    """Takes off the wrapper that a curve may have added. The parts are shared, and not copied."""
    if not hasattr(model, "steps"):
        return model.estimators_[0] if is_wrapper(model) else model
    *steps, (name, last) = model.steps
    bare = copy.copy(model)
    bare.steps = [*steps, (name, unwrapped(last))]
    return bare


def last_of(model: Any) -> Any:
    """Gives a Pipeline's last step. Any other estimator is its own."""
    return last_of(model.steps[-1][1]) if hasattr(model, "steps") else model


def _may_have_threshold(learner: Any) -> bool:
    """Whether predict() may go by something other than the scores, also inside a wrapper."""
    library = type(learner).__module__.partition(".")[0]
    if library not in _KNOWN_LIBRARIES or "Threshold" in type(learner).__name__:
        return True
    inner = getattr(learner, "estimator", None)
    return hasattr(inner, "predict") and _may_have_threshold(last_of(inner))


def _with_unmet(classes: Array, names: Mapping[str, float]) -> Array:
    """Adds the named classes that a model never met, to which a floor gives some probability."""
    met = set(map(label_text, classes))
    unmet = [name for name in names if name not in met]
    if not unmet:
        return classes
    are_texts = isinstance(classes[0], str)
    return np.union1d(classes, np.array(unmet, object) if are_texts else as_values(unmet))


def _fold_into_xgboost(model: Any, slope: float, offsets: Array) -> None:
    curves.fold_into_xgboost(model.get_booster(), slope, offsets)


def _fold_into_lightgbm(model: Any, slope: float, offsets: Array) -> None:
    curves.fold_into_lightgbm(model.booster_, slope, offsets)
