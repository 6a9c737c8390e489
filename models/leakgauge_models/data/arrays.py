"""Records from arrays, or from an .npz file of them. The arrays are named as the arguments."""

import json
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.data.dataset import MAX_BYTES, Dataset
from leakgauge_models.inputs import Arrays, ColumnType, InputKind, cells
from leakgauge_models.inputs.kinds import kind_for


def from_arrays(
    x: Array,
    y: Array,
    ids: Array | None = None,
    classes: Array | None = None,
    channels_first: bool | None = None,
    array: bool | None = None,
) -> Dataset:
    """Checks arrays, and builds a Dataset. `y` indexes `classes`, or else holds the labels."""
    kind = _kind_of(x, array)
    records = np.ascontiguousarray(kind.from_array(x, channels_first))
    labels = _one_for_each(y, "y", len(records))
    if classes is None:
        classes, labels = np.unique(labels, return_inverse=True)
    elif labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes.size:
        raise LeakgaugeError("beside 'classes', y must hold indexes into it, from 0.")
    if ids is None:
        ids = np.arange(len(x))
    names = _texts(_one_for_each(ids, "ids", len(x)), "ids")
    class_names = tuple(_texts(classes.reshape(-1), "labels"))
    return Dataset(
        records, labels.astype(np.int64), np.array(names), class_names, is_array=kind.needs_a_mark
    )


def _kind_of(x: Array, array: bool | None) -> type[InputKind]:
    if x.dtype.kind not in "buif":
        raise LeakgaugeError(f"x must hold numbers, not {x.dtype}.")
    kind = kind_for(x.shape[1:], None)
    if x.size == 0 or kind is None:
        raise LeakgaugeError(
            f"x has shape {x.shape}. Give N×features or more axes, none of them 0."
        )
    return Arrays if x.ndim > 2 and (array or not kind.could_hold(x)) else kind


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


_UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, TypeError, MemoryError
_OURS = ("leakgauge_table", "leakgauge_types", "leakgauge_persons")
_ARRAYS = ("x", "y", "ids", "classes", "channels_first", "array", *_OURS)


def load_npz(path: Path) -> Dataset:
    """Reads a user's .npz file, or one that `Dataset.save` wrote."""
    try:
        arrays = _read(path)
        persons = arrays.pop("leakgauge_persons", None)
        if "leakgauge_table" in arrays:
            return replace(_stored_table(**arrays), persons=persons)
        channels_first = _pop_flag(arrays, "channels_first")
        array = _pop_flag(arrays, "array")
        data = from_arrays(**arrays, channels_first=channels_first, array=array)
        return replace(data, persons=persons)
    except LeakgaugeError as error:
        raise LeakgaugeError(f"{path}: {error}") from None
    except _UNREADABLE as error:
        if "allow_pickle" in str(error):
            raise LeakgaugeError(
                f"{path} holds Python objects, and loading those would run code. "
                "Save text with .astype(str)."
            ) from None
        raise LeakgaugeError(f"{path} is not a readable .npz file: {error}.") from None


def named_array(path: Path, name: str, purpose: str, count: int) -> Array:
    """One more array of an .npz file that has loaded, with a value for each of its records."""
    try:
        with np.load(path, allow_pickle=False) as file:
            found = [stored for stored in file.files if stored.lower() == name.lower()]
            if not found:
                raise LeakgaugeError(f"it has no array {name!r} ({purpose}).")
            return _one_for_each(file[found[0]], name, count)
    except (LeakgaugeError, *_UNREADABLE) as error:
        raise LeakgaugeError(f"{path}: {error}") from None


def holds_arrays(path: Path) -> bool:
    """Whether it is an .npz file, whatever its name."""
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())
    return False


def _pop_flag(arrays: dict[str, Array], name: str) -> bool | None:
    return bool(arrays.pop(name)) if name in arrays else None


def _stored_table(
    x: Array, leakgauge_table: Array, leakgauge_types: Array | None = None, **labelling: Any
) -> Dataset:
    types = None
    if leakgauge_types is not None:
        types = tuple(map(ColumnType.checked, json.loads(leakgauge_types.tobytes())))
    names, texts = zip(*json.loads(leakgauge_table.tobytes()), strict=True)
    columns = [text or numbers for text, numbers in zip(texts, x.T, strict=True)]
    labelled = from_arrays(np.zeros((len(x), 1)), **labelling)
    return replace(labelled, x=cells.from_columns(columns), columns=names, types=types)


def _read(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise LeakgaugeError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB.")
    with np.load(path, allow_pickle=False) as file:
        known = [(_meaning(name), name) for name in file.files if _meaning(name) in _ARRAYS]
        names = dict(known)
        if not {"x", "y"} <= set(names) or len(names) < len(known):
            raise LeakgaugeError(
                f"it needs one array named x and one named y, and has {some_of(file.files, 8)}."
            )
        return {meaning: np.asarray(file[name]) for meaning, name in known}


def _meaning(name: str) -> str:
    """The argument of `from_arrays` that an array of this name is."""
    return "ids" if name.lower() == "id" else name.lower()
