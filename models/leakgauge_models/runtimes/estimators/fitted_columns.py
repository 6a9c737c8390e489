"""What a fitted estimator remembers of its input columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import TableSchema
from leakgauge_models.inputs.column_types import EXACT_INTEGERS, NUMBER, ColumnType

if TYPE_CHECKING:
    from pandas import DataFrame


class FittedColumns:
    def __init__(self, estimator: Any) -> None:
        readers = [*first_steps(estimator)]
        names = _names(estimator, readers)
        encoded = [each for step in readers for each in _encoded(step, names or ())]
        self._met = {name: met for name, met, _ in encoded}
        # The categories that `wanted` lists, as their encoders hold them.
        self.listed = [met for _, met, _ in encoded if _type_of(met).kind != NUMBER]
        types, categories = {}, defaultdict[str, set[str]](set)
        for name, met, _ in encoded:
            if (known := _type_of(met)).kind != NUMBER:
                categories[name].update(map(str, _present(met)))
            if known.dtype != "object" or known.missing_is_none:
                types[name] = known
        self.schema = TableSchema(
            columns=names,
            categories={name: cells for name, cells in categories.items() if cells},
            learned=[name for name, _, is_learned in encoded if is_learned],
            types=types | _native_categories(readers, names or ()),
            **_lightgbm_categories(readers, names or ()),
        )

    def as_met(self, frame: "DataFrame") -> "DataFrame":
        """Gives cells the Python objects that an encoder met, such as True or an Interval."""
        for name, met in self._met.items():
            others = {str(value): value for value in _present(met) if not isinstance(value, str)}
            if met.dtype.kind != "O" or not others:
                continue
            if frame[name].dtype.kind in "biuf":
                frame[name] = frame[name].astype(object)
            elif name not in self.schema.types or self.schema.types[name].dtype == "object":
                frame[name] = frame[name].astype(object).map(lambda c, to=others: to.get(c, c))
        return frame


def first_steps(step: Any, past_imputers: bool = True) -> Iterator[Any]:
    """The fitted estimators that are given the model's own input columns."""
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
        inner = [each.estimator for each in step.calibrated_classifiers_]
    elif hasattr(step, "named_estimators_") or type(step).__name__.startswith("OneVsRest"):
        inner = step.estimators_
    elif hasattr(step, "transformer_list"):
        inner = [part for _, part in step.transformer_list]
    elif "Threshold" in type(step).__name__ and hasattr(step, "estimator_"):
        inner = [step.estimator_]
    else:
        yield step
        return
    for each in inner:
        yield from first_steps(each, past_imputers)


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


def is_catboost(step: Any) -> bool:
    return hasattr(step, "get_cat_feature_indices")


def _names(estimator: Any, readers: Sequence[Any]) -> tuple[str, ...] | None:
    """The model's own names for its columns, or else those on which its first steps agree."""
    names = _recorded_names(estimator)
    if not names:
        # A step behind an imputer may have names that the imputer made up.
        of_steps = {*map(_recorded_names, first_steps(estimator, past_imputers=False))} - {()}
        names = of_steps.pop() if len(of_steps) == 1 else ()
    if any(map(is_lightgbm, readers)) and not lightgbm_names([*names]):
        return None
    return names or None


def _recorded_names(step: Any) -> tuple[str, ...]:
    if not is_catboost(step):
        return tuple(map(str, getattr(step, "feature_names_in_", ())))
    names = tuple(step.feature_names_ or ())
    # CatBoost numbers the columns of a bare array.
    return () if names == tuple(map(str, range(len(names)))) else names


def lightgbm_names(names: list[str]) -> list[str] | None:
    """The names, unless LightGBM made them up for a bare array."""
    return None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names


def xgboost_categories(booster: Any) -> dict[str, list[Any]]:
    """Each categorical column's levels, which XGBoost records from its release 3.1."""
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    named = () if stored.empty() else stored.to_arrow()
    return {name: levels.to_pylist() for name, levels in named if levels is not None}


def _encoded(step: Any, names: Sequence[str]) -> Iterator[tuple[str, Array, bool]]:
    """Each input column that reaches a fitted encoder unchanged."""
    # With the encoder's categories, and whether it learned them from its training set.
    if not names:
        return
    if hasattr(step, "transformers_"):
        for _, part, chosen in step.transformers_:
            if isinstance(chosen, list | tuple | np.ndarray) or hasattr(chosen, "tolist"):
                by_name = all(isinstance(each, str) for each in chosen)
                own = [*map(str, chosen if by_name else np.array(names)[chosen])]
                yield from (met for inner in first_steps(part) for met in _encoded(inner, own))
    elif len(getattr(step, "categories_", ())) == len(names):
        is_learned = isinstance(getattr(step, "categories", None), str)
        yield from ((n, met, is_learned) for n, met in zip(names, step.categories_, strict=True))


def _present(met: Array) -> Any:
    import pandas as pd

    return pd.Series(met, dtype=met.dtype).dropna()


def _type_of(met: Array) -> ColumnType:
    import pandas as pd

    found = ColumnType.of(pd.Series(met, dtype=met.dtype))
    if "int" in found.dtype and np.abs(_present(met).astype(float)).max() >= EXACT_INTEGERS:
        return found.changed(long_integers=True)
    return found


def as_category(levels: Any) -> ColumnType:
    import pandas as pd

    return ColumnType.of(pd.Series([], dtype=pd.CategoricalDtype(levels)))


def _native_categories(readers: Sequence[Any], names: Sequence[str]) -> dict[str, ColumnType]:
    """The columns that XGBoost or HistGradientBoostingClassifier took as pandas categories."""
    boosters = [
        step._Booster
        for step in readers
        if hasattr(step, "get_booster") and hasattr(step, "_Booster")
    ]
    of_xgboost = {name: met for each in boosters for name, met in xgboost_categories(each).items()}
    return {name: as_category(met) for name, met in of_xgboost.items()} | {
        name: as_category(_present(met))
        for step in readers
        if str(getattr(step, "categorical_features", None)) == "from_dtype"
        for name, met, _ in _encoded(getattr(step, "_preprocessor", None), names)
    }


def _lightgbm_categories(readers: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    for booster in (step.booster_ for step in readers if names and is_lightgbm(step)):
        return {
            "unnamed_categories": [*map(as_category, booster.pandas_categorical or ())],
            "categorical": [names[place] for place in booster.params.get("categorical_column", ())],
        }
    return {}
