"""Whether references that were made without the model's recipe answer as the model does.

References that were tuned toward a model resemble it on average, whatever it is. So they are held
to it record by record: it must lie about as near to them as they lie to one another. A model of
another kind does not, nor does one that is badly misread. Only references that pass this test go
on to `agreement`, which sees smaller faults, such as a model that has seen the non-members.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leakgauge.references import References, mean_where
from leakgauge.references.signal_scale import SignalScale
from leakgauge_models.common import Array

MAX_RATIO = 1.3
_MIN_RECORDS = 100  # of members, and of non-members
_MAX_ROUNDS = 8
_TRIFLE = 0.05  # on the signals' scale. Some references fit all their members exactly


@dataclass(frozen=True)
class Likeness:
    """How far the model lies from its references, where 1 is as far as one of them does."""

    on_members: float
    on_non_members: float

    @classmethod
    def of(cls, references: References, rows: Array, signals: Array, member: Array) -> Self | None:
        """Compares the model's signals [rows]. None where they show too little to tell by."""
        if min(member.sum(), (~member).sum()) < _MIN_RECORDS or references.rounds < 2:
            return None
        if np.ptp(np.abs(signals)) == 0:
            return None  # its probabilities are all 0 or 1, which says no more than labels do
        first = references.models[0]
        scale = SignalScale.of(signals, first.task, first.disclosure)
        observed, known = scale(signals), scale(references.signals[:, rows])
        trained = references.trained[:, rows]
        rounds = np.array([model.round for model in references.models])
        of_model, of_references = [], []
        for left_out in np.unique(rounds)[:_MAX_ROUNDS]:
            others = rounds != left_out
            if_in = mean_where(known[others], trained[others])
            if_out = mean_where(known[others], ~trained[others])
            of_model.append(_squared_distances(observed, member, if_in, if_out))
            for own, was_trained in zip(known[~others], trained[~others], strict=True):
                of_references.append(_squared_distances(own, was_trained, if_in, if_out))
        model, usual = np.mean(of_model, axis=0), np.mean(of_references, axis=0)
        return cls(*np.sqrt((model + _TRIFLE**2) / (usual + _TRIFLE**2)).tolist())

    @property
    def ratio(self) -> float:
        return max(self.on_members, self.on_non_members)

    @property
    def is_close(self) -> bool:
        return self.ratio <= MAX_RATIO

    def document(self) -> dict[str, Any]:
        return {"distance": self.ratio, "allowed": MAX_RATIO, "fits": self.is_close}


def _squared_distances(signals: Array, member: Array, if_in: Array, if_out: Array) -> list[float]:
    """The mean square by which a model misses what is expected, on its members and on the rest."""
    return [np.mean((signals - if_in)[member] ** 2), np.mean((signals - if_out)[~member] ** 2)]
