"""How many canaries an attacker identifies, from the trial models' signals for them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from leakgauge.evaluation.conformal import Identified
from leakgauge.evaluation.intervals import TAIL, Measured
from leakgauge.methods import gaussians
from leakgauge.remedies.canaries import CANARY_MODELS, KINDS
from leakgauge_models.common import Array
from leakgauge_models.tasks import Task

# The best of all kinds and of two scores is reported, so tests have a Bonferroni correction.
_LOOKS = 2 * len(KINDS)
_LEVEL = 0.05 / _LOOKS
_FAR_ABOVE = 0.05  # in the share identified


class Exposure(NamedTuple):
    """The share of one kind of canary that is identified."""

    kind: str
    identified: Measured
    aim: float  # the false-positive rate, which is above the audit's if the canaries are too few
    beats_chance: bool

    @property
    def share(self) -> float:
        return self.identified.value or 0.0


@dataclass(frozen=True, kw_only=True)
class CanaryFindings:
    """Each kind's exposure under the owner's training and under the new, or why there is none."""

    count: int = 0
    before: tuple[Exposure, ...] = ()
    after: tuple[Exposure, ...] = ()
    reason: str | None = None

    @property
    def worst_before(self) -> Exposure | None:
        return max(self.before, key=lambda exposure: exposure.share, default=None)

    @property
    def worst_after(self) -> Exposure | None:
        return max(self.after, key=lambda exposure: exposure.share, default=None)

    def stay_exposed(self, mean: float) -> bool:
        """Whether the new training exposes some kind far more than this share of all members."""
        return any(each.beats_chance and each.share >= mean + _FAR_ABOVE for each in self.after)

    def document(self) -> dict[str, Any]:
        """The figures for report.json."""
        return {
            "count": self.count,
            "models": CANARY_MODELS if self.count else 0,
            "not_tested": self.reason,
            "before": _side_document(self.worst_before, self.before),
            "after": _side_document(self.worst_after, self.after),
        }


def _side_document(worst: Exposure | None, kinds: tuple[Exposure, ...]) -> dict[str, Any] | None:
    if worst is None:
        return None
    return {
        "worst_kind": worst.kind,
        "identified": worst.identified.model_dump(),
        "aim": worst.aim,
        "beats_chance": worst.beats_chance,
        "kinds": {each.kind: each.identified.model_dump() for each in kinds},
    }


def exposure_of(
    kind: str, signals: Array, trained: Array, task: Task, aim: float, random: Generator
) -> Exposure:
    """Attacks each canary in each model. `signals` and `trained` are [models, canaries].

    The attack is offline LiRA, on the signal or on the likelihood, whichever identifies more. The
    first suits a model that only leans toward a canary's label, and the second one that learns it.
    """
    rising = signals if task.signal_rises else -np.abs(signals)
    attacks = []
    for values in (rising, task.likelihood(signals)):
        scores = _without_ties(standard_scores(values, trained).ravel(), random)
        attacks.append(Identified(scores, trained.ravel(), aim, TAIL / _LOOKS))
    best = max(attacks, key=lambda attack: attack.found)
    return Exposure(kind, best.tpr, best.aim, best.p_value < _LEVEL)


def standard_scores(values: Array, trained: Array) -> Array:
    """How far each value lies above the canary's in models that left it out, [models, canaries]."""
    pooled = gaussians.pool(values, trained)
    scores = []
    for index, observed in enumerate(values):
        unusable = trained.copy()
        unusable[index] = True
        # A canary that is in this model would have one more reference than one that is not. With
        # equally many, the two score alike wherever the model learned nothing.
        unusable[index - 1] |= trained[index]
        scores.append(gaussians.standard_score(observed, values, unusable, pooled))
    return np.stack(scores)


def _without_ties(scores: Array, random: Generator) -> Array:
    """Gives ranks, with ties decided by lot. A tree's few scores would otherwise flag nobody."""
    return np.argsort(np.lexsort((random.random(len(scores)), scores))).astype(float)
