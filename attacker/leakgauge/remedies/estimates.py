"""What an option's trial models show of its leakage, and of its price in accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leakgauge.audits.judge.outcomes import Outcomes
from leakgauge.evaluation import accuracy
from leakgauge.evaluation.accuracy import Mean
from leakgauge.methods import gaussians
from leakgauge.remedies.options import Option
from leakgauge.remedies.trials import Trials
from leakgauge_models.common import Array, rng_for
from leakgauge_models.tasks import Disclosure

UNCHANGED = Option()


class Drop(NamedTuple):
    value: float
    deviation: float  # its standard error


@dataclass(frozen=True)
class Estimate:
    models: int
    identified: float
    worst_group: float  # the share identified there
    accuracies: dict[str, float]  # to expect on the non-members
    drops: dict[str, Drop]  # from the owner's model

    @property
    def drop(self) -> float:
        return max(each.value for each in self.drops.values())

    def worse_by(self, amounts: Mapping[str, float]) -> "Estimate":
        """The estimate with some measures lower by these amounts."""
        drops = {n: d._replace(value=d.value + amounts.get(n, 0)) for n, d in self.drops.items()}
        lower = {name: value - amounts.get(name, 0) for name, value in self.accuracies.items()}
        return replace(self, accuracies=lower, drops=drops)


@dataclass
class Estimator:
    """No option's accuracy on the non-members is looked at: those are kept for the final check."""

    trials: Trials
    audited: Outcomes  # of the owner's model
    aim: float

    def __post_init__(self) -> None:
        # Trial models have the candidates' order of classes, which may not be her model's.
        data = self.trials.candidates
        task = (data.spec if self.audited.classes else data.spec.changed(classes=())).task
        self._labels = task.labels(data, "the model's")
        self._task = task.scaled_to(self._labels)
        self._member = self.audited.member[self.audited.unit]
        self._unchanged: dict[int, Array] = {}

    def estimate(self, option: Option, count: int) -> Estimate:
        outputs = self.trials.outputs(option, count)
        trained = np.stack([*map(self.trials.trained, range(count))])
        if count not in self._unchanged:
            self._unchanged[count] = self._errors(UNCHANGED, trained)
        before = self._measures(self._unchanged[count], self._member)
        after = self._measures(self._errors(option, trained), self._member)
        own, clones = self._owners(self._unchanged[count]) or (before, before)
        drops = {
            name: Drop(
                (own[name].value - clones[name].value) + (old.value - after[name].value),
                float(np.linalg.norm(old.parts - after[name].parts)),
            )
            for name, old in before.items()
        }
        expected = {name: own[name].value - drop.value for name, drop in drops.items()}
        return Estimate(count, *self._leakage(outputs, trained), expected, drops)

    def _owners(self, unchanged: Array) -> tuple[dict[str, Mean], dict[str, Mean]] | None:
        """Her model's measures and its unchanged clones', on the same non-members.

        The limit is on a drop from her own model, which clones may not equal.
        """
        known = ~np.isnan(self.audited.errors)
        if not known.any():
            return None
        return self._measures(self.audited.errors, known), self._measures(unchanged, known)

    def _errors(self, option: Option, trained: Array) -> Array:
        """Each record's mean error [N] in the models that did not train on it."""
        errors = self.trials.errors(option, len(trained), self._labels, bool(self.audited.classes))
        return np.asarray((errors * ~trained).sum(axis=0) / (~trained).sum(axis=0))

    def _measures(self, errors: Array, rows: Array) -> dict[str, Mean]:
        given = errors[rows], self._labels[rows], self.audited.unit[rows]
        return accuracy.accuracies(*given, bool(self.audited.classes))

    def _leakage(self, outputs: Array, trained: Array) -> tuple[float, float]:
        """The share identified overall and in the worst group, by the better of RMIA and LiRA.

        Each model is attacked with each other round as its references. So more models make the
        figure steadier and the attack no stronger, and all options' figures compare.
        """
        task, exact, size = self._task, Disclosure(), self.trials.design.round_size
        replies = (task.disclose(each, exact, rng_for(0)) for each in outputs)
        signals = np.stack([task.signal(each, self._labels, exact) for each in replies])
        signals = signals.clip(-(limit := task.signal_limit(signals, exact)), limit)
        rmia, lira, member = [], [], []
        for start in range(0, len(signals) - size + 1, size):
            known = signals[start : start + size], trained[start : start + size]
            pooled, usual = gaussians.pool(*known), task.likelihood(known[0]).mean(axis=0)
            for index in (n for n in range(len(signals)) if not start <= n < start + size):
                rmia.append(self._by_unit(task.likelihood(signals[index]) / usual))
                lira.append(
                    self._by_unit(gaussians.likelihood_ratio(signals[index], *known, pooled))
                )
                member.append(self._by_unit(trained[index]) > 0)
        attacks, inside = (np.stack(rmia), np.stack(lira)), np.stack(member)
        overall, *shares = (
            max(_share(scores[:, units], inside[:, units], self.aim) for scores in attacks)
            for units in self._groups
        )
        return overall, max([overall, *shares])

    def _by_unit(self, values: Array) -> Array:
        return np.asarray(np.bincount(self.audited.unit, values) / np.bincount(self.audited.unit))

    @cached_property
    def _groups(self) -> list[Array]:
        """All the units, and then those of each of the audit's groups."""
        found = [np.flatnonzero(own == n) for own in self.audited.groups for n in np.unique(own)]
        return [np.arange(len(self.audited.member)), *found]


def _share(scores: Array, member: Array, aim: float) -> float:
    """The share of members identified at the aim, with scores that tie there flagged by lot.

    A full-grown tree has few distinct scores, and would otherwise seem to leak nothing.
    """
    if member.all() or not member.any():
        return 0.0
    threshold = np.quantile(scores[~member], 1 - aim)
    above, tied = scores > threshold, scores == threshold
    room = max(0, aim - above[~member].mean())
    chance = room / max(room, tied[~member].mean()) if room else 0
    return float(above[member].mean() + chance * tied[member].mean())
