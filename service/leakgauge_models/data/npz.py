"""An .npz file with `x`, `y` and perhaps `ids`, `classes` and `channels_first`."""

import json
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.data.dataset import MAX_BYTES, Dataset
from leakgauge_models.data.from_arrays import from_arrays
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import ColumnType

_ARRAYS = ("x", "y", "ids", "classes", "channels_first", "leakgauge_table", "leakgauge_types")


def load_npz(path: Path) -> Dataset:
    try:
        arrays = _read(path)
        if "leakgauge_table" in arrays:
            return _stored_table(**arrays)
        first = bool(arrays.pop("channels_first")) if "channels_first" in arrays else None
        return from_arrays(channels_first=first, **arrays)
    except LeakgaugeError as error:
        raise LeakgaugeError(f"{path}: {error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        ValueError,
        TypeError,
        MemoryError,
    ) as error:
        if "allow_pickle" in str(error):
            raise LeakgaugeError(
                f"{path} holds Python objects, and loading those would run code. "
                "Save text with .astype(str)."
            ) from None
        raise LeakgaugeError(f"{path} is not a readable .npz file: {error}.") from None


def holds_arrays(path: Path) -> bool:
    """Whether it is an .npz file, whatever its name."""
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())
    return False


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
    return "ids" if name.lower() == "id" else name.lower()
