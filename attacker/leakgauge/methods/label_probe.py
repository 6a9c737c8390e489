"""One crafted Label query a record, after YOQO (Wu et al.) and OSLO (Peng et al.)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import Field

from leakgauge.methods.base import AttackContext, Method, Needs, Scored, Scorer, spread
from leakgauge.methods.probe_descent import moved, offsets
from leakgauge.oracles.base import Oracle
from leakgauge.references import mean_where
from leakgauge_models.common import Array
from leakgauge_models.tasks import Classification

_LENGTHS = np.geomspace(0.25, 4, 17)  # multiples of the descent's offset
_TUNING_RECORDS = 1000
_CHUNK = 1024


class LabelProbe(Method):
    """Moves a record to where models give its label only if they trained on it, and asks once.

    The first rounds of references take no part in the descent. They decide how far to go.
    """

    steps: int = Field(default=20, ge=1, le=1000)
    step_size: float = Field(default=0.002, gt=0, le=1)

    def needs(self) -> Needs:
        return Needs(
            "label", references=True, rounds=2, gradients=True, task=Classification, numbers=True
        )

    @property
    def runs_references(self) -> bool:
        return True

    @property
    def uses_aim(self) -> bool:
        return True

    @property
    def max_stand_ins(self) -> int:
        return 4

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        probes = _Probes(self, context)
        length = probes.length_for(context.fpr)

        def score(rows: Array) -> Scored:
            shifts = probes.offsets(rows)
            parts = [np.empty(0)]
            for start in range(0, len(rows), _CHUNK):
                part = slice(start, start + _CHUNK)
                inputs = moved(context.candidates, rows[part], length * shifts[part])
                right = oracle.is_right(rows[part], inputs)
                parts.append(right * probes.assurance[rows[part]][: len(right)])
                if len(right) < len(inputs):
                    break
            return Scored(np.concatenate(parts))

        return score


@dataclass
class _Probes:
    """Splits the references into guides, which steer the descent, and judges, which test it."""

    method: LabelProbe
    context: AttackContext

    def __post_init__(self) -> None:
        references = self.context.references
        rounds = sorted({model.round for model in references.models})
        # Two rounds judge where two remain. Their stand-ins then share the run's own descent.
        first_guiding = max(rounds[1], 2 if rounds[-1] > 2 else 0)
        self._judges = [model for model in references.models if model.round < first_guiding]
        self._guides = replace(references, models=references.models[len(self._judges) :])

    def offsets(self, rows: Array) -> Array:
        return offsets(self._guides, rows, self.method.steps, self.method.step_size)

    def length_for(self, fpr: float) -> float:
        """The length at which the judges show most members within `fpr`, on the top tenth."""
        losses, trained = self._guides.losses, self._guides.trained
        order = np.argsort(
            mean_where(losses, trained) - mean_where(losses, ~trained), kind="stable"
        )
        top = order[: max(len(order) // 10, _TUNING_RECORDS // 5)]
        rows = top[spread(len(top), _TUNING_RECORDS)]
        member = np.stack([judge.trained[rows] for judge in self._judges])
        shifts = self.offsets(rows)
        found = []
        models = [judge.offline_oracle() for judge in self._judges]
        for length in _LENGTHS:
            inputs = moved(self.context.candidates, rows, length * shifts)
            right = np.stack([model.is_right(rows, inputs) for model in models])
            scores = right * self.assurance[rows]
            passing = np.sort(scores[~member])[::-1][int(fpr * (~member).sum()) :]
            found.append((scores[member] > passing.max(initial=0)).sum())
        # Each count turns on a few non-members, so its neighbours have a say.
        return float(_LENGTHS[np.convolve(found, [1, 2, 1], "same").argmax()])

    @cached_property
    def assurance(self) -> Array:
        """From 1 to 2 for each record, rising as its OUT guides reject its label more clearly."""
        # Of the record itself: the descent has talked the guides out of the label of any probe.
        odds_against = np.expm1(self._guides.losses.clip(0, 100))
        return np.asarray(2 - mean_where(1 / (1 + odds_against**0.25), ~self._guides.trained))
