"""Whether a deployed model fits its members as its recipe does.

An audit of the recipe attacks a stand-in. Its finding says nothing of a deployed model that was
trained in another way, or on other inputs, and such a model fits the same records differently.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leakgauge.audits.check import likeness
from leakgauge.audits.check.rehearsal import Play, Rehearsal
from leakgauge_models.common import Array
from leakgauge_models.runtimes import Remark

_CLEAR = 3.0  # standard deviations
_TRIFLING_ERROR = 0.02
# Parts of what training does to a record's error. The deployed model has a third more members
# than the stand-in, so a model of limited size fits each of them somewhat less closely.
_CLOSER_PART = 0.2
_LOOSER_PART = 0.5

_REMEDY = (
    "So the stand-in may leak less than your model. Check that the members are given just as "
    "training had them, and give the real training with --like or --trainer."
)


@dataclass(frozen=True)
class DeployedFit:
    """The deployed model beside references that were trained just as the stand-in was.

    An error is a weighted loss on a member, scaled from 0 to 1. The distance is how far its
    answers lie from theirs, record by record, where 1 is as far as one of them lies from the rest.
    """

    error: float
    recipe_error: float
    allowed_below: float
    allowed_above: float
    distance: float

    @classmethod
    def of(cls, rehearsal: Rehearsal, signals: Array) -> Self:
        """Compares the model that gave these signals, which trained on every row."""
        model = rehearsal.model_plays(signals)
        references = [play for play in rehearsal.reference_plays if play.member.any()]
        excesses = [_excess(play)[play.member] for play in references]
        spread = float(np.std([excess.mean() for excess in excesses]))
        sampling = np.mean([excess.std() for excess in excesses]) / np.sqrt(len(model[0].error))
        by_chance = max(_CLEAR * spread, _CLEAR * float(sampling), _TRIFLING_ERROR)
        effect = float(np.mean([play.error_if_out - play.error_if_in for play in model]))
        everyone = np.ones(len(signals), bool)
        return cls(
            error=float(np.mean([play.error for play in model])),
            recipe_error=float(np.mean([play.error_if_in for play in model])),
            allowed_below=max(by_chance, _CLOSER_PART * effect),
            allowed_above=max(by_chance, _LOOSER_PART * effect),
            distance=likeness.distance(
                rehearsal.references, rehearsal.rows, signals, everyone, of_members=True
            ),
        )

    @property
    def difference(self) -> str | None:
        """Says how the model differs from its recipe, or gives None if it does not."""
        if self.recipe_error - self.error > self.allowed_below:
            return "fits its members clearly more closely"
        if self.error - self.recipe_error > self.allowed_above:
            return "fits its members clearly less closely"
        if self.distance > likeness.MAX_RATIO:
            return "gives clearly other answers for its members"
        return None

    @property
    def remarks(self) -> list[Remark]:
        if self.difference is None:
            return []
        text = f"Your model {self.difference} than models that were trained like the stand-in."
        return [Remark(f"{text} {_REMEDY}", is_doubt=True)]

    def document(self) -> dict[str, Any]:
        return {**vars(self), "agrees": self.difference is None}


def _excess(play: Play) -> Array:
    """Gives each unit's error, less that of the references which trained on it."""
    return np.asarray(play.error - play.error_if_in)
