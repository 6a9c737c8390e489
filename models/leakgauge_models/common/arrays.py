"""The array type of signatures, whose shapes are given beside each use, and joining arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def joined(parts: Sequence[Array]) -> Array:
    """Joins arrays by row. Narrower ones are filled out with 0, as a shorter text's replies are."""
    width = max(part.shape[-1] for part in parts)
    if parts[0].ndim < 2 or all(part.shape[-1] == width for part in parts):
        return np.concatenate(parts)
    rows = [(0, 0)] * (parts[0].ndim - 1)
    return np.concatenate([np.pad(part, [*rows, (0, width - part.shape[-1])]) for part in parts])


def stacked(rows: Sequence[Array]) -> Array:
    """Makes a matrix of rows, and fills out the shorter ones with 0."""
    matrix = np.zeros((len(rows), max(map(len, rows), default=1)), np.float32)
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return matrix
