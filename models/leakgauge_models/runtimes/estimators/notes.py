"""A text that an estimator carries with it, in any file that holds the estimator."""

from typing import Any

from leakgauge_models.runtimes.base import NOTE
from leakgauge_models.runtimes.catboost_parts.settings import is_catboost


def read_note(estimator: Any) -> object:
    """Gives the note, or None. It comes from a user's file, so it may be anything."""
    if is_catboost(type(estimator)) and estimator.is_fitted():
        return estimator.get_metadata().get(NOTE)
    # Not getattr, which a FrozenEstimator would pass on to the estimator inside it.
    return getattr(estimator, "__dict__", {}).get(NOTE)


def write_note(estimator: Any, text: str) -> None:
    if is_catboost(type(estimator)):  # its pickle drops attributes
        estimator.get_metadata()[NOTE] = text
    else:
        setattr(estimator, NOTE, text)


def noted_parts(estimator: Any) -> list[Any]:
    """Finds the estimators inside this one that carry a note."""
    parts = (part for part in estimator.get_params().values() if not isinstance(part, type))
    return [part for part in parts if read_note(part) or _xgboost_note(part)]


def _xgboost_note(part: Any) -> object:
    if hasattr(type(part), "get_booster") and part.__sklearn_is_fitted__():
        return part.get_booster().attr(NOTE)
    return None
