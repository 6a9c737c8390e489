"""Check a user's arrays and bring them to the one layout of a Dataset."""

from collections import Counter

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.data.dataset import Dataset
from leakgauge_models.inputs.spec import kind_for


def from_arrays(
    x: Array,
    y: Array,
    ids: Array | None = None,
    classes: Array | None = None,
    channels_first: bool | None = None,
) -> Dataset:
    """Checks arrays, and builds a Dataset. `y` indexes `classes`, or else holds the labels."""
    records = _records(x, channels_first)
    labels = _one_for_each(y, "y", len(records))
    if classes is None:
        classes, labels = np.unique(labels, return_inverse=True)
    elif labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes.size:
        raise LeakgaugeError("beside 'classes', y must hold indexes into it, from 0.")
    names = _texts(_one_for_each(np.arange(len(x)) if ids is None else ids, "ids", len(x)), "ids")
    class_names = tuple(_texts(classes.reshape(-1), "labels"))
    return Dataset(records, labels.astype(np.int64), np.array(names), class_names)


def _records(x: Array, channels_first: bool | None) -> Array:
    if x.dtype.kind not in "buif":
        raise LeakgaugeError(f"x must hold numbers, not {x.dtype}.")
    if x.size == 0 or (kind := kind_for(x.shape[1:], None)) is None:
        raise LeakgaugeError(
            f"x has shape {x.shape}. Give N×features, N×H×W, N×H×W×C or N×C×H×W, none of them 0."
        )
    return np.ascontiguousarray(kind.from_array(x, channels_first))


def _one_for_each(values: Array, name: str, count: int) -> Array:
    if values.shape not in ((count,), (count, 1)):
        raise LeakgaugeError(
            f"{name} has shape {values.shape}. Give one value for each of the {count:,} rows of x."
        )
    values = values.reshape(-1)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise LeakgaugeError(f"{name} is missing in row {np.isfinite(values).argmin()} (from 0).")
    return values


def _texts(values: Array, kind: str) -> list[str]:
    """Spells values as distinct texts. 1, 1.0 and True are all "1", however they were saved."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8")
    texts = [
        str(int(value)) if isinstance(value, int | float) and value % 1 == 0 else str(value).strip()
        for value in values.tolist()
    ]
    if "" in texts:
        raise LeakgaugeError(f"one of the {kind} is empty.")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise LeakgaugeError(f"the {kind} {some_of(repeated)} are repeated.")
    return texts
