"""Whether a query is one of the training records."""

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.cells import comparable

_LARGEST = float(np.finfo(np.float32).max)


class TrainingRecords:
    """Images match at 8 bits a pixel, however they were scaled to floats. Rows match as float32."""

    def __init__(self, training_set: Dataset) -> None:
        self._marks = {
            mark for batch in training_set.batches() for mark in _marks(comparable(batch))
        }

    def match(self, inputs: Array) -> Array:
        return np.array([mark in self._marks for mark in _marks(inputs)])


def _marks(inputs: Array) -> list[int]:
    # Adding 0 turns -0.0 into 0.0. hash() of bytes is a keyed 64-bit hash.
    if inputs.ndim == 4:
        exact = (inputs * 255 + 0.5).astype(np.uint8)
    else:
        exact = inputs.clip(-_LARGEST, _LARGEST).astype(np.float32) + np.float32(0)
    return [hash(row.tobytes()) for row in exact]
