"""Whether a model that does not say so takes a table's columns by name, found by calling it."""

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.common.spelling import places_among
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import cells

if TYPE_CHECKING:
    from pandas import DataFrame

Call = Callable[[Any], Array]
_ROWS = 32
_DEPTH = 5  # to which the objects inside a model are searched for names
_ITEMS = 8  # of each list that is searched
_ATTRIBUTES = "feature_names_in_", "feature_names_", "feature_name_", "feature_names"


def sample_frame(data: Dataset) -> "DataFrame | None":
    """Makes a DataFrame of a few records. None unless they are a table of several columns."""
    if len(data.columns or ()) < 2:
        return None
    spread = data.take(slice(None, None, len(data) // _ROWS + 1))
    return cells.to_frame(spread.x, spread.column_types or spread.columns or ())


def recorded_order(model: Any, call: Call, frame: "DataFrame") -> tuple[str, ...] | None:
    """Orders the frame's columns as some part of the model records them, if it answers to that.

    A list of other names, such as those of encoded features, is passed over.
    """
    columns = list(frame.columns)
    for names in _lists_of_names(model, _DEPTH):
        places = places_among(columns, names)
        if sorted(places) != list(range(len(columns))):
            continue
        if answer_or_none(call, frame.iloc[:, places]) is not None:
            return tuple(columns[place] for place in places)
    return None


def answers_by_name(call: Call, frame: "DataFrame") -> bool:
    """Whether the model treats the frame otherwise than a bare matrix, once its columns move."""
    if (answer := answer_or_none(call, frame)) is None:
        return False
    moved = frame[np.roll(frame.columns, 1)]
    moved_answer = answer_or_none(call, moved)
    matrix_answer = answer_or_none(call, frame.to_numpy())
    moved_matrix_answer = answer_or_none(call, moved.to_numpy())
    if moved_answer is None:
        # It checks the names' order, unless the cells themselves were what it refused.
        return moved_matrix_answer is not None
    if _are_equal(answer, matrix_answer) and _are_equal(answer, moved_matrix_answer):
        return False  # it ignores its inputs
    return _are_equal(answer, moved_answer)


def answer_or_none(call: Call, x: Any) -> Array | None:
    """Calls a model on inputs that it may not take, or may warn of."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return call(x.copy())
    except Exception:
        return None


def _are_equal(first: Array, second: Array | None) -> bool:
    if second is None or first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        return bool(np.allclose(first, second, atol=1e-6))
    return bool(np.array_equal(first, second))


def _lists_of_names(part: Any, depth: int) -> Iterator[list[str]]:
    """Yields the names that a model records, and then those of the objects that it holds."""
    part = getattr(part, "__self__", part)  # a bound method, such as predict_proba
    if isinstance(part, list | tuple):
        inner = part[:_ITEMS]
    elif hasattr(part, "predict") or hasattr(part, "predict_proba"):
        yield from _recorded_lists(part)
        inner = list(getattr(part, "__dict__", {}).values())
    else:
        return
    if depth:
        for child in inner:
            yield from _lists_of_names(child, depth - 1)


def _recorded_lists(part: Any) -> Iterator[list[str]]:
    for attribute in _ATTRIBUTES:
        try:
            names = getattr(part, attribute)
        except Exception:  # a property of an estimator that is not fitted may raise anything
            continue
        if isinstance(names, list | tuple | np.ndarray):
            yield list(map(str, names))
    if hasattr(part, "pandas_categorical"):  # a LightGBM Booster
        yield part.feature_name()
