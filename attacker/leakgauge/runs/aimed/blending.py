"""The disguise `blend`, which needs no references."""

from dataclasses import replace

import numpy as np

from leakgauge.runs.aimed.imitation import ImitatedMonitor
from leakgauge_models.data import Dataset


class Blender:
    """Moves each record a share of the way to the most similar of the ordinary records."""

    def __init__(self, candidates: Dataset, share: float, seed: int) -> None:
        self._candidates = candidates
        self._share = share
        self._monitor = ImitatedMonitor(candidates, seed)

    def blended(self, records: Dataset) -> Dataset:
        monitor, alterations = self._monitor, self._monitor.alterations
        parts = []
        for inputs in records.batches():
            others = self._candidates.inputs(monitor.most_similar(monitor.embed(inputs), 1)[:, 0])
            blended = alterations.blended(inputs, others, np.full(len(inputs), self._share))
            parts.append(alterations.stored(blended))
        return replace(records, x=np.concatenate(parts))
