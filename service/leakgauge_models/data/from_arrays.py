"""Check a user's arrays and bring them to the one layout of a Dataset."""

from collections import Counter

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.errors import LeakgaugeError, some_of
from leakgauge_models.data.dataset import Dataset

_CHANNEL_COUNTS = (1, 3, 4)


def from_arrays(
    x: Array,
    y: Array,
    ids: Array | None = None,
    classes: Array | None = None,
    channels_first: bool | None = None,
) -> Dataset:
    """With `classes`, `y` holds indexes into it; without, `y` holds the labels themselves."""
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
    if x.ndim not in (2, 3, 4) or x.size == 0:
        raise LeakgaugeError(
            f"x has shape {x.shape}. Give N×features, N×H×W, N×H×W×C or N×C×H×W, none of them 0."
        )
    if x.ndim == 2 or x.dtype.kind in "bf":
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if not finite.all():
            raise LeakgaugeError(f"x has NaN or infinity in row {finite.argmin()} (from 0).")
    return np.ascontiguousarray(x if x.ndim == 2 else _pixels(_channels_first(x, channels_first)))


def _channels_first(x: Array, first: bool | None) -> Array:
    if x.ndim == 3:
        return x[:, None]
    if first is None:
        first, last = x.shape[1] in _CHANNEL_COUNTS, x.shape[3] in _CHANNEL_COUNTS
        if first == last:
            raise LeakgaugeError(
                f"x has shape {x.shape}, which does not show the axis of its channels. "
                "Add channels_first=True or False to the file."
            )
    return x if first else x.transpose(0, 3, 1, 2)


def _pixels(x: Array) -> Array:
    top = 1 if x.dtype == np.float32 else 255
    if x.min() < 0 or x.max() > top:
        raise LeakgaugeError(
            f"x's pixels run from {x.min():g} to {x.max():g}. Save them unnormalised: "
            "as uint8 from 0 to 255, or as floats from 0 to 1."
        )
    return x if x.dtype == np.float32 else x.astype(np.uint8, copy=False)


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
    """1, 1.0 and True are all "1", so that labels match however they were saved."""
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
