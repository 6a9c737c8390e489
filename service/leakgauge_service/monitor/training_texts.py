"""Which queries match a training text, but for letter case, spacing or a few words."""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import InputKind
from leakgauge_models.inputs.words import SimilarTexts
from leakgauge_service.monitor.training_records import TrainingRecords, hashed


class TrainingTexts(TrainingRecords):
    """The rule is fixed, so ordinary data only show how often an honest query meets it."""

    def __init__(
        self,
        kind: InputKind,
        training_set: Dataset,
        ordinary: Dataset | None,
        radius: float | None = None,
    ) -> None:
        rows = np.unique(hashed(kind.fingerprints(training_set.x)), return_index=True)[1]
        self._similar = SimilarTexts(training_set.x[rows, 0].tolist())
        super().__init__(kind, training_set, ordinary)

    @property
    def weakness(self) -> str | None:
        if self.ordinary_count:
            return None
        return "honest texts that are short or formulaic may match training texts, and raise alarms"

    def _near(self, coarse: Array, inputs: Array | None) -> tuple[Array, dict[int, int]] | None:
        assert inputs is not None
        matched, first_rows = np.zeros(len(inputs), bool), dict[int, int]()
        for rows, records in self._similar.pairs(inputs[:, 0].tolist()):
            matched[rows] = True
            records, firsts = np.unique(records, return_index=True)
            first_rows = (
                dict(zip(records.tolist(), rows[firsts].tolist(), strict=True)) | first_rows
            )
        return matched, first_rows

    def _calibrate(self, training_set: Dataset, ordinary: Dataset, radius: float | None) -> None:
        self.hashes = np.unique(hashed(self._kind.fingerprints(training_set.x)))
        texts, self.ordinary_count = ordinary.x[:, 0].tolist(), len(ordinary)
        self.measured_share = float((self._similar.matched(texts) > 0).mean())
        # A query matches one of so many records, if an ordinary one matches one of the others.
        alone = float((SimilarTexts(texts).matched(texts) == 1).mean())
        self.predicted_share = 1 - alone ** max(1, self._size / len(ordinary))
