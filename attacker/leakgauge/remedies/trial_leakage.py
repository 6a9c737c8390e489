"""A quick attack on an option's trial models, by which options are compared."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.methods import gaussians
from leakgauge.remedies.options import Option
from leakgauge.remedies.trials import Trials
from leakgauge_models.common import Array, rng_for
from leakgauge_models.tasks import Disclosure, Task


class TrialLeakage:
    """Attacks each trial model, with the option's other trial models as references."""

    def __init__(self, trials: Trials, audited: AuditOutcomes, aim: float, task: Task) -> None:
        """`audited` and `task` are those of the owner's model, and `aim` a false-positive rate."""
        self.trials = trials
        self.audited = audited
        self.aim = aim
        self._task, self._labels = trials.task_and_labels(task)

    def identified(self, option: Option, count: int) -> tuple[float, float]:
        """The share identified overall and in the worst group, by the best of three estimates."""
        trained = np.stack([self.trials.trained(index) for index in range(count)])
        signals = self._signals(self.trials.outputs(option, count))
        rmia, lira, member = self._attack(signals, trained)
        of_units = np.stack([self._by_unit(signal) for signal in signals])
        is_in = np.stack([self._by_unit(rows) > 0 for rows in trained])
        shares = [
            max(
                _share(rmia[:, units], member[:, units], self.aim),
                _share(lira[:, units], member[:, units], self.aim),
                _share_by_shift(of_units[:, units], is_in[:, units], self.aim),
            )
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


def _share_by_shift(signals: Array, is_in: Array, aim: float) -> float:
    """The share identified if training moves every signal by the mean shift, in normal noise.

    Both arrays are [models, units]. A distilled model moves each record only a little. An attack
    with one round of references misses that, and an audit does not.
    """
    inside = (signals * is_in).sum(axis=0) / is_in.sum(axis=0)
    outside = (signals * ~is_in).sum(axis=0) / (~is_in).sum(axis=0)
    residuals = signals - np.where(is_in, inside, outside)
    # Each unit has spent two of its signals on those means.
    deviation = np.sqrt((residuals**2).sum(axis=0).mean() / (len(signals) - 2))
    if not deviation:
        return 0.0  # with no noise, the attacks themselves see all that there is
    shift = abs((inside - outside).mean())
    return float(ndtr(shift / deviation + ndtri(aim)))
