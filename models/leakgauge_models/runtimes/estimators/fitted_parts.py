"""The parts of an estimator that scikit-learn's own clone() would leave trained.

Those are frozen or prefit estimators, and a calibration curve on one. A reference that kept them
would have seen the members.
"""

import copy
from typing import Any

import numpy as np

from leakgauge_models.runtimes.estimators.fitted_columns import first_steps
from leakgauge_models.runtimes.fresh_clones import fresh_clone


def unfitted(original: Any) -> Any:
    """Makes a clone that holds nothing learned from the owner's records."""
    template = _thawed(fresh_clone(_without_calibration(original)))
    _keep_selected_columns(_first_step(template), next(first_steps(original), None))
    return template


def has_fitted_parts(original: Any) -> bool:
    """Whether scikit-learn's own clone would keep some part as it was trained."""
    parts = [original, *original.get_params().values()]
    return any(_is_frozen(part) or _is_prefit(part) for part in parts)


def keeps_calibration(original: Any) -> bool:
    """Whether its clones get its own calibration curve."""
    return _without_calibration(original) is not original


def calibrated_as(original: Any, fitted: Any) -> Any:
    """Puts the owner's calibration curve, if any, on a clone of the model beneath it.

    Which records she calibrated on is not known. A curve fitted on others could put the
    references' scores on another scale than hers.
    """
    if _ends_in_calibration(original):
        name, last = fitted.steps[-1]
        fitted.steps[-1] = name, calibrated_as(original.steps[-1][1], last)
        return fitted
    if not _calibrates_fitted_model(original):
        return fitted
    if not np.array_equal(fitted.classes_, original.classes_):
        return fitted
    curve = copy.copy(original.calibrated_classifiers_[0])
    curve.estimator = fitted
    calibrated = copy.copy(original)
    calibrated.estimator = fitted
    calibrated.calibrated_classifiers_ = [curve]
    return calibrated


def _is_frozen(part: Any) -> bool:
    return type(part).__name__ == "FrozenEstimator"


def _is_prefit(part: Any) -> bool:
    return str(getattr(part, "cv", None)) == "prefit" or getattr(part, "prefit", None) is True


def _thawed(part: Any) -> Any:
    """Changes a clone in place, so that fitting trains its frozen and prefit parts."""
    if _is_frozen(part):
        return _thawed(fresh_clone(part.estimator))
    if type(part) in (list, tuple):
        return type(part)(map(_thawed, part))
    if not hasattr(part, "get_params") or isinstance(part, type):
        return part
    parameters = part.get_params(deep=False)
    changes = {
        name: _thawed(value)
        for name, value in parameters.items()
        if type(value) in (list, tuple) or hasattr(value, "get_params")
    }
    if parameters.get("prefit") is True:
        changes["prefit"] = False
    # Stored splits are row numbers in the owner's own training set.
    folds = parameters.get("cv")
    if str(folds) == "prefit" or isinstance(folds, list) or hasattr(folds, "test_fold"):
        changes["cv"] = None
        if parameters.get("refit") is False:
            changes["refit"] = True
    return part.set_params(**changes)


def _first_step(template: Any) -> Any:
    while hasattr(template, "steps"):
        template = template.steps[0][1]
    return template


def _keep_selected_columns(template: Any, fitted: Any) -> None:
    """Fixes the columns that a selector picked, as it would pick others from a CSV file."""
    if hasattr(template, "transformers") and hasattr(fitted, "transformers_"):
        picked = {name: columns for name, _, columns in fitted.transformers_}
        template.transformers = [
            (name, step, picked[name] if callable(columns) else columns)
            for name, step, columns in template.transformers
        ]


def _calibrates_fitted_model(part: Any) -> bool:
    if type(part).__name__ != "CalibratedClassifierCV":
        return False
    has_one_curve = len(getattr(part, "calibrated_classifiers_", ())) == 1
    return has_one_curve and (_is_frozen(part.estimator) or _is_prefit(part))


def _ends_in_calibration(part: Any) -> bool:
    """Whether it is a Pipeline whose last step calibrates a fitted model."""
    return hasattr(part, "steps") and _calibrates_fitted_model(part.steps[-1][1])


def _without_calibration(original: Any) -> Any:
    if _calibrates_fitted_model(original):
        return original.estimator
    if not _ends_in_calibration(original):
        return original
    *steps, (name, last) = original.steps
    bare = copy.copy(original)
    bare.steps = [*steps, (name, last.estimator)]
    return bare
