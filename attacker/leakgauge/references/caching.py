"""Costly arrays that are kept in a REFS folder, and can be worked out again if they are lost."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, joined
from leakgauge_models.common.storage import DamagedFile, read_arrays, write_arrays


def read_cached(file: Path) -> dict[str, Array]:
    """Reads cached arrays. Empty where the file is missing or damaged."""
    try:
        return read_arrays(file)[0]
    except DamagedFile:
        return {}


def write_cached(file: Path, arrays: dict[str, Array]) -> None:
    # A read-only folder costs time on the next run; it should not cost this run's queries.
    with suppress(LeakgaugeError):
        write_arrays(file, arrays)


def cached_rows(
    file: Path, count: int, rows: Array, compute: Callable[[Array], Sequence[Array]]
) -> list[Array]:
    """Gives arrays with a row for each of `count` records, of which `rows` are sure to be filled.

    `compute` gives the arrays' rows for the records that the file lacks, which are then stored.
    """
    stored = read_cached(file)
    known = stored.pop("known", np.zeros(count, bool))
    columns = [stored[str(number)] for number in range(len(stored))]
    missing = np.unique(rows[~known[rows]])
    if columns and not len(missing):
        return columns
    fresh = compute(missing)
    if not columns:
        columns = [np.zeros((count, *new.shape[1:]), new.dtype) for new in fresh]
    columns = [_with_rows(old, missing, new) for old, new in zip(columns, fresh, strict=True)]
    known[missing] = True
    numbered = {str(number): column for number, column in enumerate(columns)}
    write_cached(file, {"known": known, **numbered})
    return columns


def _with_rows(column: Array, rows: Array, values: Array) -> Array:
    """The column with these rows set."""
    # Joining pads both to one width: a language model's rows are as wide as the longest text.
    widened, values = np.split(joined([column, values]), [len(column)])
    widened[rows] = values
    return widened
