"""What a sound audit should see: each reference plays the model, against the other references."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leakgauge.audits.read.persons import Units
from leakgauge.methods import gaussians
from leakgauge.references import References, mean_where
from leakgauge_models.common import Array

_MAX_ROUNDS = 8  # whose references play the model
_HIGHEST_USUAL_LOSS = 5  # a forest's vote of 0 has a loss of 100, which would swamp a mean
_TINY = 1e-6


class Play(NamedTuple):
    """One model, seen against the references of other rounds. Each array is [units]."""

    member: Array
    loss: Array  # as a multiple of the references' usual loss on records that they never saw
    error: Array  # its loss on a scale from 0 to 1, times the unit's weight
    error_if_in: Array  # the same, as a mean of the references that trained on the unit
    error_if_out: Array
    scores: Array  # LiRA's


@dataclass(frozen=True)
class Rehearsal:
    """Plays the model and its references alike, on the same rows and under the same policy."""

    references: References
    units: Units
    rows: Array

    @cached_property
    def reference_plays(self) -> list[Play]:
        """Plays each reference of the first rounds against those of the other rounds."""
        plays = []
        for others in self._without_each_round():
            for number in np.flatnonzero(~others):
                plays.append(self._play(self._signals[number], self._trained[number], others))
        return plays

    def model_plays(self, signals: Array) -> list[Play]:
        """Plays the model, from its signals [rows], once without each round."""
        member = self.units.member[self.units.of_record[self.rows]]
        return [self._play(signals, member, others) for others in self._without_each_round()]

    def _without_each_round(self) -> Iterator[Array]:
        rounds = np.array([model.round for model in self.references.models])
        for number in np.unique(rounds)[:_MAX_ROUNDS]:
            yield rounds != number

    def _play(self, signals: Array, member: Array, others: Array) -> Play:
        """Attacks a model with these signals and members, with the references in mask `others`."""
        limit = self.references.signal_limit
        trained = self._trained[others]
        known = self._signals[others].clip(-limit, limit)
        pooled = gaussians.pool(known, trained)
        scores = gaussians.likelihood_ratio(signals.clip(-limit, limit), known, trained, pooled)
        if_in = mean_where(self._errors[others], trained)
        if_out = mean_where(self._errors[others], ~trained)
        # Records that training changes most show a misreading best, such as those of a rare class.
        weights = (if_out - if_in).clip(min=0) + _TINY
        weights /= weights.mean()
        loss = self._loss(signals)
        return Play(
            member=self._by_unit(member) > 0,
            loss=self._by_unit(loss),
            error=self._by_unit(weights * _bounded(loss)),
            error_if_in=self._by_unit(weights * if_in),
            error_if_out=self._by_unit(weights * if_out),
            scores=self._by_unit(scores),
        )

    def _loss(self, signals: Array) -> Array:
        return np.asarray(self.references.models[0].task.loss(signals) / self._usual_loss)

    def _by_unit(self, values: Array) -> Array:
        by_record = np.full(len(self.units.of_record), np.nan)
        by_record[self.rows] = values
        return np.asarray(self.units.mean(by_record)[self._present])

    @cached_property
    def _present(self) -> Array:
        return np.unique(self.units.of_record[self.rows])

    @cached_property
    def _signals(self) -> Array:
        return np.asarray(self.references.signals[:, self.rows])

    @cached_property
    def _trained(self) -> Array:
        return np.asarray(self.references.trained[:, self.rows])

    @cached_property
    def _errors(self) -> Array:
        return _bounded(self._loss(self._signals))

    @cached_property
    def _usual_loss(self) -> float:
        losses = self.references.models[0].task.loss(self._signals[~self._trained])
        return max(float(losses.clip(max=_HIGHEST_USUAL_LOSS).mean()), _TINY)


def _bounded(losses: Array) -> Array:
    """Puts losses on a scale from 0 to 1, so that no few records decide a mean."""
    return np.asarray(losses / (losses + 1))
