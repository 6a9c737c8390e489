"""Whether the encoders deep inside an estimator know the values that reach them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs.rare_values import POOLED


def count_unknown(
    estimator: Any, x: Any, checked: Iterable[Array] = (), method: str = "predict"
) -> list[tuple[str, int]]:
    """Counts, for each encoded column, the rows of `x` whose value no encoder of it learned.

    It calls the estimator's `method`, and watches what reaches each encoder. Columns whose
    categories are one of the arrays `checked` are left out.
    """
    from joblib import parallel_config

    skipped = set(map(id, checked))
    # By a column's values, since the parts of an ensemble have each met only some of them.
    unknown: dict[tuple[str, ...], tuple[str, Array]] = {}

    def transform(encoder: Any, table: Any, **arguments: Any) -> Any:
        columns = np.asarray(table, object).T
        names = getattr(encoder, "feature_names_in_", None)
        for place, (column, categories) in enumerate(
            zip(columns, encoder.categories_, strict=False)
        ):
            # A student that learned from pooled values lacks the members' rare ones on purpose.
            if id(categories) in skipped or POOLED in categories.tolist():
                continue
            name = f"number {place + 1}" if names is None else repr(names[place])
            values = tuple(map(repr, column))
            rows = _are_unknown(column, categories)
            if values in unknown:
                rows = rows & unknown[values][1]
            unknown[values] = name, rows
        return type(encoder).transform(encoder, table, **arguments)

    with ExitStack() as restoring, parallel_config(backend="sequential"):
        for encoder in _learned_encoders(estimator, set()):
            encoder.transform = partial(transform, encoder)
            restoring.callback(delattr, encoder, "transform")
        getattr(estimator, method)(x)
    return [(name, int(rows.sum())) for name, rows in unknown.values() if rows.any()]


def _are_unknown(column: Array, categories: Array) -> Array:
    import pandas as pd

    values = pd.Series(column, dtype=object)
    return np.asarray(values.notna() & ~values.isin(pd.Series(categories).astype(object)))


def _learned_encoders(part: Any, seen: set[int]) -> Iterator[Any]:
    """Yields the encoders inside an estimator that learned their categories from its records."""
    if id(part) in seen or isinstance(part, type):
        return
    seen.add(id(part))
    if type(part) in (list, tuple):
        inner = part
    elif type(part).__name__ in ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
        if hasattr(part, "categories_") and isinstance(part.categories, str):
            yield part
        return
    elif hasattr(part, "get_params") or type(part).__module__.startswith("sklearn.calibration"):
        # A private one, as in HistGradientBoostingClassifier, is not the owner's.
        inner = [value for name, value in vars(part).items() if not name.startswith("_")]
    else:
        return
    for child in inner:
        yield from _learned_encoders(child, seen)
