"""What this audit would have found in each of its references, had that been the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leakgauge.audits.judge.verdict import Evidence, Verdict
from leakgauge.evaluation.intervals import auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext, Method
from leakgauge_models.common import Array

# The methods with which the references are attacked, to learn what a sound audit would find.
# They must be cheap, since each runs once for every reference.
_STRONGEST = ("learned", "lira", "rmia")
_USUAL = "lira"
_MAX_REFERENCES = 16


class _Attacked(NamedTuple):
    member: Array  # [units]: whom the reference trained on
    scores: Sequence[Array]  # [units], by each method


@dataclass(frozen=True)
class AuditedReferences:
    """Attacks each reference by the audit's strongest methods, with its own round left out."""

    context: AttackContext  # whose references have the policy that was tested
    verdict: Verdict

    def usual_share(self, among: Array | None = None) -> float:
        """The median share that is identified beyond chance, in a mask of the units or in all."""
        rows = slice(None) if among is None else among
        widest = self.verdict.widest.evidence
        aim = widest.attack.asked
        shares = []
        for member, by_method in self._attacked:
            if why_undefined(member[rows]):
                continue
            evidence = (
                Evidence.of("", scores[rows], member[rows], None, aim, widest.looks)
                for scores in by_method
            )
            shares.append(max((found.share for found in evidence if found.beats_chance), default=0))
        return float(np.median(shares)) if shares else 0.0

    def usual_auc(self) -> float:
        """The median AUC, where one that does not beat chance counts as a half."""
        tail = self.verdict.widest.evidence.attack.tail
        best = []
        for member, by_method in self._attacked:
            aucs = (auc_with_interval(scores, member, tail) for scores in by_method)
            above_chance = (auc.value or 0 for auc in aucs if (auc.low or 0) > 0.5)
            best.append(max(above_chance, default=0.5))
        return float(np.median(best))

    @cached_property
    def _attacked(self) -> list[_Attacked]:
        references, units = self.context.references, self.verdict.units
        rows = np.arange(len(units.of_record))
        attacked = []
        for model in references.models[:_MAX_REFERENCES]:
            context = replace(
                self.context,
                references=references.without_round_of(model),
                scores_all_at_once=not self.verdict.is_partial,
            )
            scorers = (method.prepare(model, context) for method in self._methods)
            scores = [units.mean(score(rows).scores) for score in scorers]
            attacked.append(_Attacked(units.mean(model.trained.astype(float)) > 0, scores))
        return attacked

    @cached_property
    def _methods(self) -> list[Method]:
        ran = {run.finding.manifest.settings.method for run in self.verdict.runs}
        methods = (make_method(name, {}, has_references=True) for name in _STRONGEST if name in ran)
        possible = [
            method for method in methods if method.needs().rounds < self.context.references.rounds
        ]
        return possible or [make_method(_USUAL, {}, has_references=True)]
