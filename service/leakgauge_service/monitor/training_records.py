"""Whether a query is one of the training records."""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset


class TrainingRecords:
    """The training set as hashes of coarse fingerprints, so that rounding hides no match."""

    def __init__(self, training_set: Dataset) -> None:
        self._kind = training_set.kind
        batches = map(self._kind.fingerprints, training_set.batches())
        self._hashes = {each for batch in batches for each in self._hashed(batch)}

    def match(self, fingerprints: Array) -> Array:
        return np.array([each in self._hashes for each in self._hashed(fingerprints)])

    def _hashed(self, fingerprints: Array) -> list[int]:
        # hash() of bytes is a keyed 64-bit hash.
        return [hash(row.tobytes()) for row in self._kind.coarsened(fingerprints)]
