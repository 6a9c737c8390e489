"""Variants of an image that LiRA may also query."""

import numpy as np

from leakgauge_models.common.arrays import Array

_SHIFTS = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)]
MAX_VIEWS = 2 * len(_SHIFTS)


def view(inputs: Array, number: int) -> Array:
    """View 0 is the record. Odd views are mirrored, and each further pair shifts by a pixel."""
    if number == 0:
        return inputs
    down, across = _SHIFTS[number // 2]
    height, width = inputs.shape[2:]
    rows = (np.arange(height) - down).clip(0, height - 1)
    columns = (np.arange(width) - across).clip(0, width - 1)
    return inputs.take(rows, axis=2).take(columns[::-1] if number % 2 else columns, axis=3)
