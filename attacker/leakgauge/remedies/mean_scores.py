"""The classes whose mean probability the new model has moved away from their true share."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.evaluation.accuracy import Mean
from leakgauge.evaluation.intervals import TAIL
from leakgauge_models.common import Array

# A move matters from one percentage point, or for a rare class from a quarter of its share.
_SMALLEST_MOVE = 0.01
_SMALLEST_PART_OF_SHARE = 0.25


@dataclass(frozen=True)
class MeanScore:
    """A class's mean probability on the non-members, under each model."""

    class_name: str
    true_share: float
    before: float
    after: float

    @property
    def further_by(self) -> float:
        """How much further from the true share it is than it was."""
        return abs(self.after - self.true_share) - abs(self.before - self.true_share)


def moved_away(old: AuditOutcomes, new: AuditOutcomes) -> list[MeanScore]:
    """Compares two audits of the same records. The classes come with the most overstated first."""
    if not old.classes or any(side.outputs is None or side.are_margins for side in (old, new)):
        return []
    rows = ~np.isnan(old.errors) & ~np.isnan(new.errors)
    if not rows.any():
        return []
    before, after = _probabilities(old, rows), _probabilities(new, rows)
    units, tail = old.unit[rows], TAIL / len(old.classes)
    found = []
    for label, name in enumerate(old.classes):
        if name not in after:
            continue
        is_class = old.labels[rows] == label
        score = MeanScore(name, *(float(v.mean()) for v in (is_class, before[name], after[name])))
        smallest = min(_SMALLEST_MOVE, _SMALLEST_PART_OF_SHARE * score.true_share)
        is_off = _is_clearly_not_zero(after[name] - is_class, units, tail)
        has_moved = _is_clearly_not_zero(after[name] - before[name], units, tail)
        if is_class.any() and score.further_by >= smallest and is_off and has_moved:
            found.append(score)
    return sorted(found, key=lambda score: score.true_share - score.after)


def _probabilities(outcomes: AuditOutcomes, rows: Array) -> dict[str, Array]:
    """Gives them by class, since two models may have their classes in different orders."""
    assert outcomes.outputs is not None
    columns = softmax(outcomes.outputs[rows].astype(float), axis=1).T
    return dict(zip(outcomes.classes, columns, strict=True))


def _is_clearly_not_zero(values: Array, units: Array, tail: float) -> bool:
    parts = (values - values.mean()) / len(values)
    measured = Mean.of(values.mean(), units, parts, is_share=False).measured(tail)
    return (measured.low or 0) > 0 or (measured.high or 0) < 0
