"""Whether the encoders deep inside an estimator know the values that reach them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from leakgauge_models.arrays import Array


def count_unknown(estimator: Any, predict: Callable[[], object]) -> dict[str | int, int]:
    """For each encoded column, the rows of `predict` whose value no encoder of it has learned.

    A column is known by its name, or by its place where the encoder was given no names.
    """
    from joblib import parallel_config

    unknown: dict[str | int, Array] = {}

    def transform(encoder: Any, x: Any, **arguments: Any) -> Any:
        names = getattr(encoder, "feature_names_in_", range(len(encoder.categories_)))
        for name, column, met in zip(
            names, np.asarray(x, object).T, encoder.categories_, strict=False
        ):
            # The parts of an ensemble have each met only some of the training set.
            unknown[name] = _are_unknown(column, met) & unknown.get(name, True)
        return type(encoder).transform(encoder, x, **arguments)

    with ExitStack() as restoring, parallel_config(backend="sequential"):
        for encoder in _learned_encoders(estimator, set()):
            encoder.transform = partial(transform, encoder)
            restoring.callback(delattr, encoder, "transform")
        predict()
    return {name: int(rows.sum()) for name, rows in unknown.items() if rows.any()}


def _are_unknown(column: Array, met: Array) -> Array:
    import pandas as pd

    values = pd.Series(column, dtype=object)
    return np.asarray(values.notna() & ~values.isin(pd.Series(met).astype(object)))


def _learned_encoders(part: Any, seen: set[int]) -> Iterator[Any]:
    if id(part) in seen or isinstance(part, type):
        return
    seen.add(id(part))
    if type(part) in (list, tuple):
        inner = part
    elif type(part).__name__ in ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
        is_learned = hasattr(part, "categories_") and isinstance(part.categories, str)
        yield from [part] * is_learned
        return
    elif hasattr(part, "get_params") or type(part).__module__.startswith("sklearn.calibration"):
        # A private one, as in HistGradientBoostingClassifier, is not the owner's.
        inner = [value for name, value in vars(part).items() if not name.startswith("_")]
    else:
        return
    for each in inner:
        yield from _learned_encoders(each, seen)
