"""Whether the encoders deep inside an estimator know the values that reach them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from leakgauge_models.common import Array


def count_unknown(
    estimator: Any, x: Any, checked: Iterable[Array] = (), method: str = "predict"
) -> list[tuple[str, int]]:
    """Counts, for each encoded column, the rows of `x` whose value no encoder of it learned."""
    # Columns whose categories are one of the arrays `checked` are left out.
    from joblib import parallel_config

    skipped = set(map(id, checked))
    # By a column's values, since the parts of an ensemble have each met only some of them.
    unknown: dict[tuple[str, ...], tuple[str, Array]] = {}

    def transform(encoder: Any, given: Any, **arguments: Any) -> Any:
        columns, names = np.asarray(given, object).T, getattr(encoder, "feature_names_in_", None)
        for place, (column, met) in enumerate(zip(columns, encoder.categories_, strict=False)):
            if id(met) not in skipped:
                name = f"number {place + 1}" if names is None else repr(names[place])
                _, so_far = unknown.get(key := tuple(map(repr, column)), (name, np.array(True)))
                unknown[key] = name, so_far & _are_unknown(column, met)
        return type(encoder).transform(encoder, given, **arguments)

    with ExitStack() as restoring, parallel_config(backend="sequential"):
        for encoder in _learned_encoders(estimator, set()):
            encoder.transform = partial(transform, encoder)
            restoring.callback(delattr, encoder, "transform")
        getattr(estimator, method)(x)
    return [(name, int(rows.sum())) for name, rows in unknown.values() if rows.any()]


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
