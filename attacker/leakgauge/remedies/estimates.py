"""What an option's trial models show of its leakage, and of its price in accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.evaluation.accuracy import Mean, accuracies
from leakgauge.methods import gaussians
from leakgauge.remedies.options import Option
from leakgauge.remedies.trials import Trials
from leakgauge_models.common import Array, rng_for
from leakgauge_models.tasks import Disclosure, Task

UNCHANGED = Option()


class Drop(NamedTuple):
    """How far a measure of accuracy is expected to fall from that of the owner's model."""

    value: float
    deviation: float  # its standard error


@dataclass(frozen=True)
class OptionEstimate:
    models: int  # the trial models that it rests on
    identified: float  # the share of members
    worst_group: float  # the share identified there
    accuracies: dict[str, float]  # to expect on the non-members
    drops: dict[str, Drop]

    @property
    def drop(self) -> float:
        """The largest drop in any measure."""
        return max(drop.value for drop in self.drops.values())

    def worse_by(self, amounts: Mapping[str, float]) -> Self:
        """The estimate with some measures lower by these amounts."""
        drops = {
            name: Drop(drop.value + amounts.get(name, 0), drop.deviation)
            for name, drop in self.drops.items()
        }
        lower = {name: value - amounts.get(name, 0) for name, value in self.accuracies.items()}
        return replace(self, accuracies=lower, drops=drops)


class Assessor:
    """Estimates each option from its trial models.

    No option's accuracy on the non-members is looked at: those are kept for the final check.
    """

    def __init__(self, trials: Trials, audited: AuditOutcomes, aim: float, task: Task) -> None:
        """`audited` and `task` are those of the owner's model, and `aim` a false-positive rate."""
        self.trials = trials
        self.audited = audited
        self.aim = aim
        # Trial models have the candidates' order of classes, which may not be her model's.
        trial_task = trials.candidates.spec.with_task(task).task
        self._labels = trial_task.labels(trials.candidates, "the model's")
        self._task = trial_task.scaled_to(self._labels)
        self._member = audited.member[audited.unit]  # by record
        self._unchanged_errors: dict[int, Array] = {}  # by the number of models

    def estimate(self, option: Option, count: int) -> OptionEstimate:
        """Estimates an option from its first `count` trial models."""
        trained = np.stack([self.trials.trained(index) for index in range(count)])
        if count not in self._unchanged_errors:
            self._unchanged_errors[count] = self._errors(UNCHANGED, trained)
        unchanged = self._unchanged_errors[count]
        before = self._measures(unchanged, self._member)
        after = self._measures(self._errors(option, trained), self._member)
        owners, clones = self._on_non_members(unchanged) or (before, before)
        drops = {}
        for name in before:
            lost_by_cloning = owners[name].value - clones[name].value
            lost_by_option = before[name].value - after[name].value
            deviation = float(np.linalg.norm(before[name].parts - after[name].parts))
            drops[name] = Drop(lost_by_cloning + lost_by_option, deviation)
        expected = {name: owners[name].value - drop.value for name, drop in drops.items()}
        identified, worst_group = self._leakage(self.trials.outputs(option, count), trained)
        return OptionEstimate(count, identified, worst_group, expected, drops)

    def _on_non_members(self, unchanged: Array) -> tuple[dict[str, Mean], dict[str, Mean]] | None:
        """Measures the owner's model and its unchanged clones on the same non-members.

        The limit is on a drop from her own model, which clones may not equal.
        """
        known = ~np.isnan(self.audited.errors)
        if not known.any():
            return None
        return self._measures(self.audited.errors, known), self._measures(unchanged, known)

    def _errors(self, option: Option, trained: Array) -> Array:
        """Each record's mean error [N] in the models that did not train on it."""
        errors = self.trials.errors(option, len(trained), self._labels, self._task)
        return np.asarray((errors * ~trained).sum(axis=0) / (~trained).sum(axis=0))

    def _measures(self, errors: Array, rows: Array) -> dict[str, Mean]:
        return accuracies(errors[rows], self._labels[rows], self.audited.unit[rows], self._task)

    def _leakage(self, outputs: Array, trained: Array) -> tuple[float, float]:
        """The share identified overall and in the worst group, by the better of RMIA and LiRA."""
        rmia, lira, member = self._attack(self._signals(outputs), trained)
        shares = [
            max(_share(scores[:, units], member[:, units], self.aim) for scores in (rmia, lira))
            for units in self._groups
        ]
        return shares[0], max(shares)

    def _signals(self, outputs: Array) -> Array:
        """Each trial model's signal on each record, [models, N]."""
        task, exact = self._task, Disclosure()
        replies = (task.disclose(of_model, exact, rng_for(0)) for of_model in outputs)
        signals = np.stack([task.signal(reply, self._labels, exact) for reply in replies])
        limit = task.signal_limit(signals, exact)
        return np.asarray(signals.clip(-limit, limit))

    def _attack(self, signals: Array, trained: Array) -> tuple[Array, Array, Array]:
        """Gives RMIA's scores, LiRA's scores and the true membership, each [attacks, units].

        Each model is attacked with each other round as its references. So more models make the
        figure steadier and the attack no stronger, and all options' figures compare.
        """
        size, likelihood = self.trials.design.round_size, self._task.likelihood
        rmia, lira, member = [], [], []
        for start in range(0, len(signals) - size + 1, size):
            references = signals[start : start + size]
            in_references = trained[start : start + size]
            pooled = gaussians.pool(references, in_references)
            usual = likelihood(references).mean(axis=0)
            for index, signal in enumerate(signals):
                if start <= index < start + size:
                    continue
                ratio = gaussians.likelihood_ratio(signal, references, in_references, pooled)
                rmia.append(self._by_unit(likelihood(signal) / usual))
                lira.append(self._by_unit(ratio))
                member.append(self._by_unit(trained[index]) > 0)
        return np.stack(rmia), np.stack(lira), np.stack(member)

    def _by_unit(self, values: Array) -> Array:
        """Averages a value [N] over each unit's records."""
        return np.asarray(np.bincount(self.audited.unit, values) / np.bincount(self.audited.unit))

    @cached_property
    def _groups(self) -> list[Array]:
        """All the units, and then those of each of the audit's groups."""
        groups = [np.arange(len(self.audited.member))]
        for group_of_unit in self.audited.groups:
            groups += [np.flatnonzero(group_of_unit == n) for n in np.unique(group_of_unit)]
        return groups


def _share(scores: Array, member: Array, aim: float) -> float:
    """The share of members identified at the aim, with scores that tie there flagged by lot.

    A full-grown tree has few distinct scores, and would otherwise seem to leak nothing.
    """
    if member.all() or not member.any():
        return 0.0
    threshold = np.quantile(scores[~member], 1 - aim)
    above = scores > threshold
    tied = scores == threshold
    room = max(0, aim - above[~member].mean())
    chance = room / max(room, tied[~member].mean()) if room else 0
    return float(above[member].mean() + chance * tied[member].mean())
