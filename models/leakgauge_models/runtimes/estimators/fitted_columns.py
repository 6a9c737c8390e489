"""What a fitted estimator remembers of its input columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs.column_types import EXACT_INTEGERS, NUMBER, ColumnType
from leakgauge_models.runtimes.catboost_parts.settings import is_catboost

if TYPE_CHECKING:
    from pandas import DataFrame


class _EncodedColumn(NamedTuple):
    """An input column that reaches a fitted encoder unchanged."""

    name: str
    categories: Array
    is_learned: bool  # whether the encoder took them from its training set, and not from a list


class FittedColumns:
    """An estimator's columns: their names, and the types and categories that it was fitted on."""

    def __init__(self, estimator: Any) -> None:
        readers = list(first_steps(estimator))
        names = _names(estimator, readers)
        encoded = [column for step in readers for column in _encoded(step, names or ())]
        self._categories = {column.name: column.categories for column in encoded}
        # The categories that `schema` lists, as their encoders hold them.
        self.listed: list[Array] = []
        types = {}
        texts = defaultdict[str, set[str]](set)
        for column in encoded:
            column_type = _type_of(column.categories)
            if column_type.kind != NUMBER:
                self.listed.append(column.categories)
                texts[column.name].update(map(str, _present(column.categories)))
            if column_type.dtype != "object" or column_type.missing_is_none:
                types[column.name] = column_type
        self.schema = TableSchema(
            columns=names,
            categories={name: cells for name, cells in texts.items() if cells},
            learned=[column.name for column in encoded if column.is_learned],
            types=types | _native_categories(readers, names or ()),
            **_lightgbm_categories(readers, names or ()),
        )

    def with_encoder_values(self, frame: "DataFrame") -> "DataFrame":
        """Gives cells the Python objects that an encoder met, such as True or an Interval."""
        for name, categories in self._categories.items():
            values = _present(categories)
            objects = {str(value): value for value in values if not isinstance(value, str)}
            if categories.dtype.kind != "O" or not objects:
                continue
            if frame[name].dtype.kind in "biuf":
                frame[name] = frame[name].astype(object)
            elif name not in self.schema.types or self.schema.types[name].dtype == "object":
                frame[name] = frame[name].astype(object).map(partial(_looked_up, objects))
        return frame


def _looked_up(objects: dict[str, Any], cell: Any) -> Any:
    return objects.get(cell, cell)


def first_steps(step: Any, past_imputers: bool = True) -> Iterator[Any]:
    """Yields the fitted estimators that are given the model's own input columns."""
    if type(step).__name__ == "FrozenEstimator":
        inner = [step.estimator]
    elif hasattr(step, "best_estimator_"):
        inner = [step.best_estimator_]
    elif hasattr(step, "steps"):
        parts = [part for _, part in step.steps if part not in (None, "passthrough")]
        if past_imputers:
            parts = [part for part in parts if type(part).__name__ != "SimpleImputer"]
        inner = parts[:1]
    elif hasattr(step, "calibrated_classifiers_"):
        inner = [fold.estimator for fold in step.calibrated_classifiers_]
    elif hasattr(step, "named_estimators_") or type(step).__name__.startswith("OneVsRest"):
        inner = step.estimators_
    elif hasattr(step, "transformer_list"):
        inner = [part for _, part in step.transformer_list]
    elif "Threshold" in type(step).__name__ and hasattr(step, "estimator_"):
        inner = [step.estimator_]
    else:
        yield step
        return
    for part in inner:
        yield from first_steps(part, past_imputers)


def reads_text(estimator: Any) -> bool:
    """Whether it starts with a vectoriser. One that takes its inputs for file names is refused."""
    vectorisers = [step for step in first_steps(estimator) if hasattr(step, "build_analyzer")]
    if any(getattr(step, "input", "content") != "content" for step in vectorisers):
        raise LeakgaugeError(
            "The model's vectoriser opens files, and a caller could name any. Set its `input` to "
            '"content", and give the texts.'
        )
    return bool(vectorisers)


def is_lightgbm(step: Any) -> bool:
    return hasattr(getattr(step, "booster_", None), "pandas_categorical")


def _names(estimator: Any, readers: Sequence[Any]) -> tuple[str, ...] | None:
    """Finds the model's own names for its columns, or else those on which its first steps agree."""
    names = _recorded_names(estimator)
    if not names:
        # A step behind an imputer may have names that the imputer made up.
        steps = first_steps(estimator, past_imputers=False)
        recorded = set(map(_recorded_names, steps)) - {()}
        names = recorded.pop() if len(recorded) == 1 else ()
    if any(map(is_lightgbm, readers)) and not lightgbm_names(list(names)):
        return None
    return names or None


def _recorded_names(step: Any) -> tuple[str, ...]:
    if not is_catboost(step):
        return tuple(map(str, getattr(step, "feature_names_in_", ())))
    names = tuple(step.feature_names_ or ())
    # CatBoost numbers the columns of a bare array.
    return () if names == tuple(map(str, range(len(names)))) else names


def lightgbm_names(names: list[str]) -> list[str] | None:
    """Returns the names, unless LightGBM made them up for a bare array."""
    return None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names


def xgboost_categories(booster: Any) -> dict[str, list[Any]]:
    """Reads each categorical column's levels, which XGBoost records from its release 3.1."""
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    named = () if stored.empty() else stored.to_arrow()
    return {name: levels.to_pylist() for name, levels in named if levels is not None}


def _encoded(step: Any, names: Sequence[str]) -> Iterator[_EncodedColumn]:
    """Follows the columns `names` through a step, to the encoders that get them unchanged."""
    if not names:
        return
    if hasattr(step, "transformers_"):  # a ColumnTransformer
        for _, part, selection in step.transformers_:
            selected = _selected(selection, names)
            for inner in first_steps(part):
                yield from _encoded(inner, selected)
    elif len(getattr(step, "categories_", ())) == len(names):
        is_learned = isinstance(getattr(step, "categories", None), str)
        for name, categories in zip(names, step.categories_, strict=True):
            yield _EncodedColumn(name, categories, is_learned)


def _selected(selection: Any, names: Sequence[str]) -> list[str]:
    """Names the columns that a list of names, places or booleans picks. Anything else has none."""
    if not (isinstance(selection, list | tuple) or hasattr(selection, "tolist")):
        return []
    if all(isinstance(item, str) for item in selection):
        return list(map(str, selection))
    return list(map(str, np.array(names)[selection]))


def _present(categories: Array) -> Any:
    import pandas as pd

    return pd.Series(categories, dtype=categories.dtype).dropna()


def _type_of(categories: Array) -> ColumnType:
    import pandas as pd

    found = ColumnType.of(pd.Series(categories, dtype=categories.dtype))
    if "int" in found.dtype and np.abs(_present(categories).astype(float)).max() >= EXACT_INTEGERS:
        return found.changed(long_integers=True)
    return found


def as_category(levels: Any) -> ColumnType:
    """Returns the type of a pandas column with these categories."""
    import pandas as pd

    return ColumnType.of(pd.Series([], dtype=pd.CategoricalDtype(levels)))


def _native_categories(readers: Sequence[Any], names: Sequence[str]) -> dict[str, ColumnType]:
    """Finds the columns that XGBoost or HistGradientBoosting took as pandas categories."""
    types = {}
    for step in readers:
        if hasattr(step, "get_booster") and hasattr(step, "_Booster"):
            for name, levels in xgboost_categories(step._Booster).items():
                types[name] = as_category(levels)
    for step in readers:
        if str(getattr(step, "categorical_features", None)) == "from_dtype":
            for column in _encoded(getattr(step, "_preprocessor", None), names):
                types[column.name] = as_category(_present(column.categories))
    return types


def _lightgbm_categories(readers: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    """Returns the fields of a TableSchema that the first LightGBM step records, if there is one."""
    step = next(filter(is_lightgbm, readers), None)
    if step is None or not names:
        return {}
    booster = step.booster_
    return {
        "unnamed_categories": list(map(as_category, booster.pandas_categorical or ())),
        "categorical": [names[place] for place in booster.params.get("categorical_column", ())],
    }
