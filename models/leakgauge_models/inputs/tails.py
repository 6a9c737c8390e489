"""The distance below which pairs of ordinary records are too rare to have been seen."""

import numpy as np

from leakgauge_models.common import Array

_TAIL = 200


def distance_for(distances: Array, count: float) -> float:
    """Finds the distance below which `count` of these are expected, even for a count far below 1.

    Near 0 the count grows as a power of the distance. Hill's estimator fits it to the smallest.
    """
    tail = np.sort(distances)[: min(_TAIL, len(distances) // 2) + 1]
    return float(tail[-1] * (count / (len(tail) - 1)) ** np.log(tail[-1] / tail[:-1]).mean())
