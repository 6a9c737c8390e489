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
        return cls(
            on_members=distance(references, rows, signals, member, of_members=True),
            on_non_members=distance(references, rows, signals, member, of_members=False),
        )

    @property
    def ratio(self) -> float:
        return max(self.on_members, self.on_non_members)

    @property
    def is_close(self) -> bool:
        return self.ratio <= MAX_RATIO

    def document(self) -> dict[str, Any]:
        return {"distance": self.ratio, "allowed": MAX_RATIO, "fits": self.is_close}


def distance(
    references: References, rows: Array, signals: Array, member: Array, of_members: bool
) -> float:
    """Measures how far a model's signals [rows] lie from what its references lead one to expect.

    It looks at the model's members, or else at the rest. A reference lies at a distance of 1.
    """
    first = references.models[0]
    scale = SignalScale.of(signals, first.task, first.disclosure)
    observed, known = scale(signals), scale(references.signals[:, rows])
    is_on_side = references.trained[:, rows] == of_members
    rounds = np.array([model.round for model in references.models])
    of_model, of_references = [], []
    for left_out in np.unique(rounds)[:_MAX_ROUNDS]:
        others = rounds != left_out
        expected = mean_where(known[others], is_on_side[others])
        of_model.append(np.mean((observed - expected)[member == of_members] ** 2))
        for own, on_side in zip(known[~others], is_on_side[~others], strict=True):
            if on_side.any():
                of_references.append(np.mean((own - expected)[on_side] ** 2))
    return float(np.sqrt((np.mean(of_model) + _TRIFLE**2) / (np.mean(of_references) + _TRIFLE**2)))
