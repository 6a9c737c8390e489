"""Costly results for each record, worked out when first needed and then kept."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.common.storage import DamagedFile, read_arrays, write_arrays


def cached_rows(
    file: Path, count: int, rows: Array, compute: Callable[[Array], Sequence[Array]]
) -> list[Array]:
    """Gives columns of `count` records, after computing and storing those of `rows` it lacks."""
    stored = read_cached(file)
    known = stored.pop("known", np.zeros(count, bool))
    columns = [stored[str(number)] for number in range(len(stored))]
    missing = np.unique(rows[~known[rows]])
    if len(missing) or not columns:
        fresh = compute(missing)
        columns = columns or [np.zeros((count, *new.shape[1:]), new.dtype) for new in fresh]
        for column, new in zip(columns, fresh, strict=True):
            column[missing] = new
        known[missing] = True
        write_cached(file, {"known": known, **{str(n): column for n, column in enumerate(columns)}})
    return columns


def read_cached(file: Path) -> dict[str, Array]:
    """Reads cached arrays. Empty where the file is missing or damaged."""
    try:
        return read_arrays(file)[0]
    except DamagedFile:
        return {}


def write_cached(file: Path, arrays: dict[str, Array]) -> None:
    # A read-only folder costs time on the next run; it should not cost this run's queries.
    with suppress(OSError):
        write_arrays(file, arrays)
