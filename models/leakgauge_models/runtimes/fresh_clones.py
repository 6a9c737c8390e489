"""scikit-learn's clone(), also for an estimator that is or holds a CatBoost model."""

from functools import partial
from typing import Any

from leakgauge_models.runtimes.catboost_parts.settings import is_catboost, unfitted_copy


def fresh_clone(estimator: Any) -> Any:
    """Makes an estimator with the same settings, which has not been fitted.

    CatBoost copies each setting that is a list, such as `cat_features`, and scikit-learn refuses
    to clone an estimator that does so. So each CatBoost part is told how to clone itself.
    """
    from sklearn.base import clone

    inner = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    parts = [part for part in (estimator, *inner) if is_catboost(type(part))]
    for part in parts:
        part.__sklearn_clone__ = partial(unfitted_copy, part)
    try:
        return clone(estimator)
    finally:
        for part in parts:
            vars(part).pop("__sklearn_clone__", None)
