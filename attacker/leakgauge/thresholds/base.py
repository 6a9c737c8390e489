"""A threshold, and the quantile of non-members' scores that sets one."""

import math
from typing import Literal

import numpy as np

from leakgauge.common.quantities import percent
from leakgauge_models.common import Array, Settings


class Threshold(Settings):
    """The score beyond which a record is flagged as a member, or why there is none."""

    source: Literal["references", "non-members", "given"] | None = None
    value: float | None = None
    sample: int = 0  # the non-member scores that set it
    reason: str | None = None  # why there is no value

    def flags(self, scores: Array) -> Array | None:
        """Flags the scores that pass the threshold, or gives None if there is none."""
        # A given one includes itself, as in IMIA's Algorithm 1. One that was set from scores does
        # not, so that ties cannot inflate the rate.
        if self.value is None:
            return None
        return scores >= self.value if self.source == "given" else scores > self.value


def scores_needed(fpr: float) -> int:
    """The fewest scores of non-members that can set a threshold at this rate."""
    return math.ceil(1 / fpr - 1 - 1e-9)


def from_non_members(
    scores: Array, fpr: float, source: Literal["references", "non-members"], remedy: str
) -> Threshold:
    """The quantile that a further non-member exceeds with a chance of at most `fpr`."""
    above = math.floor(fpr * (len(scores) + 1) + 1e-9)
    if above < 1:
        reason = (
            f"a false-positive rate of {percent(fpr)} takes {scores_needed(fpr):,} scores of "
            f"non-members, and there are {len(scores):,}. Raise {remedy}"
        )
        return Threshold(sample=len(scores), reason=reason)
    value = np.partition(scores, -above)[-above]
    return Threshold(source=source, value=float(value), sample=len(scores))
