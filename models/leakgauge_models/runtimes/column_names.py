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
_ROWS, _DEPTH, _ITEMS = 32, 5, 8
_ATTRIBUTES = "feature_names_in_", "feature_names_", "feature_name_", "feature_names"


def sample_frame(data: Dataset) -> "DataFrame | None":
    """A few of the records as a DataFrame. None unless they are a table of several columns."""
    if len(data.columns or ()) < 2:
        return None
    spread = data.take(slice(None, None, len(data) // _ROWS + 1))
    return cells.to_frame(spread.x, spread.column_types or spread.columns or ())


def recorded_order(model: Any, call: Call, frame: "DataFrame") -> tuple[str, ...] | None:
    """The frame's columns in the order that some part of the model records, if it answers to that.

    A list of other names, such as those of encoded features, is passed over.
    """
    columns = [*frame.columns]
    for names in _lists_of_names(model, _DEPTH):
        places = places_among(columns, names)
        if sorted(places) != [*range(len(columns))]:
            continue
        if answer_or_none(call, frame.iloc[:, places]) is not None:
            return tuple(columns[place] for place in places)
    return None


def answers_by_name(call: Call, frame: "DataFrame") -> bool:
    """Whether the model treats the frame otherwise than a bare matrix, once its columns move."""
    if (answer := answer_or_none(call, frame)) is None:
        return False
    moved = frame[np.roll(frame.columns, 1)]
    of_moved = answer_or_none(call, moved)
    of_matrices = [answer_or_none(call, each.to_numpy()) for each in (frame, moved)]
    if of_moved is None:
        # It checks the names' order, unless the cells themselves were what it refused.
        return of_matrices[1] is not None
    ignores_its_inputs = all(_are_equal(answer, each) for each in of_matrices)
    return _are_equal(answer, of_moved) and not ignores_its_inputs


def answer_or_none(call: Call, given: Any) -> Array | None:
    """Calls a model on inputs that it may not take, or may warn of."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return call(given.copy())
    except Exception:
        return None


def _are_equal(first: Array, second: Array | None) -> bool:
    if second is None or first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        return bool(np.allclose(first, second, atol=1e-6))
    return bool(np.array_equal(first, second))


def _lists_of_names(part: Any, depth: int) -> Iterator[list[str]]:
    """The names that a model records, and then those of the objects that it holds."""
    part = getattr(part, "__self__", part)  # a bound method, such as predict_proba
    if isinstance(part, list | tuple):
        inner = part[:_ITEMS]
    elif hasattr(part, "predict") or hasattr(part, "predict_proba"):
        yield from _own_lists(part)
        inner = [*getattr(part, "__dict__", {}).values()]
    else:
        return
    if depth:
        for each in inner:
            yield from _lists_of_names(each, depth - 1)


def _own_lists(part: Any) -> Iterator[list[str]]:
    for attribute in _ATTRIBUTES:
        try:
            names = getattr(part, attribute)
        except Exception:  # a property of an estimator that is not fitted may raise anything
            continue
        if isinstance(names, list | tuple | np.ndarray):
            yield [*map(str, names)]
    if hasattr(part, "pandas_categorical"):  # a LightGBM Booster
        yield part.feature_name()
