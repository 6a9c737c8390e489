"""Finds the family of models, and its settings, whose replies are most like a model's.

Each setting is tried with *pilots*, which are models of random parts of the candidates. The search
sees the model's replies, and nothing of who its members are, so an attacker could make it too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from leakgauge.references.designs import Design
from leakgauge.references.signal_scale import SignalScale
from leakgauge_models.common import Array, rng_for
from leakgauge_models.tasks import Disclosure
from leakgauge_models.training.families import FAMILIES, BoostedTrees, Forests, Networks, Values
from leakgauge_models.training.family_models import Problem, fitting
from leakgauge_models.training.family_trainer import FamilyTrainer

_PILOTS = 2  # for each setting that is tried
MIN_REPLIES = 20
_MAX_TRIALS = 14
_MAX_TUNED_AFRESH = 2  # from each of the other starts
# Of more candidates than this, only so many go to tell the families apart. The best is then tuned
# on them all, since how closely a model fits each member depends on how many it has.
_LARGE = 10_000
_MAX_TUNED_IF_LARGE = 4
_CLOSE_SECOND = 1.2  # times the best family's distance
# Further rounds of training are not tried after two worse stages, or one that is clearly worse.
_WORSE_STAGES = 2
_CLEARLY_WORSE = 1.05
_MAX_BOOSTED_CLASSES = 30  # boosting grows a tree for each class in each round
_MAX_VOTES = 300


@dataclass(frozen=True)
class Replies:
    """What the model gave away for some of the candidates."""

    rows: Array
    signals: Array  # [rows]
    policy: Disclosure
    votes: int | None  # the number of trees, if its probabilities look like a forest's votes


class _Trial(NamedTuple):
    distance: float
    family: str
    values: Values


_by_distance = attrgetter("distance")


class Choice(NamedTuple):
    trainer: FamilyTrainer
    trials: int  # how many settings were tried
    replies: int  # how many of the model's it went by

    def document(self) -> dict[str, Any]:
        return {
            "family": self.trainer.family,
            "settings": dict(self.trainer.values),
            "settings_tried": self.trials,
            "replies": self.replies,
        }


def usual_trainer(task_name: str) -> FamilyTrainer:
    """Gives the trainer for a model of which too little is known to choose."""
    return FamilyTrainer(Networks.name, Networks.start, task_name)


def most_pilots(candidates: int) -> int:
    """Gives about the most pilots of full size that a search trains."""
    return _PILOTS * (_MAX_TUNED_IF_LARGE if candidates > _LARGE else _MAX_TRIALS)


def votes_in(probabilities: Array) -> int | None:
    """Gives the least number of voters of which all these probabilities are shares."""
    shares = np.unique(probabilities)
    for voters in range(1, _MAX_VOTES + 1):
        if np.abs(shares * voters - np.rint(shares * voters)).max() < 1e-3:
            return voters
    return None


def choose_family(problem: Problem, replies: Replies, design: Design, seed: int) -> Choice:
    """Tries each family once, and then tunes the best ones a setting at a time."""
    if len(replies.rows) < MIN_REPLIES:
        return Choice(usual_trainer(problem.task.name), 0, 0)
    search = _Search(problem, replies, design, seed)
    smallest_sets = (np.flatnonzero(part[:_LARGE]) for part in search.training_sets)
    if not all(map(problem.can_be_learned_from, smallest_sets)):
        return Choice(usual_trainer(problem.task.name), 0, 0)
    with fitting():
        best = search.run()
    trainer = FamilyTrainer(best.family, best.values, problem.task.name)
    return Choice(trainer, search.trials, len(replies.rows))


def distance(observed: Array, pilots: Sequence[Array], groups: Array) -> float:
    """How unlike the model two pilots are, from their scaled signals [rows] on the same records.

    The first part is the continuous ranked probability score, with the pilots as two draws from a
    forecast of each record's signal. The second is the Wasserstein distance between the signals of
    each group, which shows how closely a model fits its members without knowing who they are.
    """
    first, second = pilots
    by_record = (np.abs(observed - first) + np.abs(observed - second) - np.abs(first - second)) / 2

    def ordered(signals: Array) -> Array:
        return np.asarray(signals[np.lexsort((signals, groups))])

    overall = [np.abs(ordered(observed) - ordered(pilot)).mean() for pilot in pilots]
    return float(by_record.mean() + np.mean(overall) / 2)


class _Search:
    def __init__(self, problem: Problem, replies: Replies, design: Design, seed: int) -> None:
        self._problem = problem
        self._replies = replies
        self._x = problem.x[replies.rows]
        self._labels = problem.labels[replies.rows]
        self._task = problem.task.scaled_to(problem.labels)
        self._scale = SignalScale.of(replies.signals, self._task, replies.policy)
        self._groups = self._labels if self._task.scores_classes else np.zeros(len(self._labels))
        # Every trial has the same splits and seeds, so that chance favours none of them. They are
        # not those of the references, which must owe nothing to the model's replies.
        self._seed = int(rng_for(seed, "pilots").integers(2**30))
        self.training_sets = [
            design.trained(number * design.round_size, problem.candidates, self._seed)
            for number in range(_PILOTS)
        ]
        self.trials = 0
        self._max_trials = _MAX_TRIALS

    def run(self) -> _Trial:
        firsts = sorted((self._try(*start, _LARGE) for start in self._starts()), key=_by_distance)
        if len(self._problem.candidates) > _LARGE:
            self._max_trials = self.trials + _MAX_TUNED_IF_LARGE
            return self._tuned(self._try(firsts[0].family, firsts[0].values))
        close: dict[str, _Trial] = {}
        for trial in firsts:
            if trial.distance <= _CLOSE_SECOND * firsts[0].distance:
                close.setdefault(trial.family, trial)
        return self._or_other_start(min(map(self._tuned, close.values()), key=_by_distance))

    def _or_other_start(self, best: _Trial) -> _Trial:
        """Gives the families that lost a second chance. It must beat the winner as it was tuned."""
        for name, family in FAMILIES.items():
            if name == best.family or family.other_start is None:
                continue
            trial = self._try(name, {**family.start, **family.other_start})
            if trial.distance < best.distance:
                self._max_trials = self.trials + _MAX_TUNED_AFRESH
                best = self._tuned(trial)
        return best

    def _starts(self) -> Iterator[tuple[str, Values]]:
        for name, family in FAMILIES.items():
            if name == BoostedTrees.name and self._task.width > _MAX_BOOSTED_CLASSES:
                continue
            if name != Forests.name:
                yield name, family.start
            elif (self._replies.votes or 0) > 1:
                # Whole votes come from fully grown trees, of either kind.
                for extra_trees in (False, True):
                    changes = {"n_estimators": self._replies.votes, "extra_trees": extra_trees}
                    yield name, {**family.start, **changes}
            else:
                # A forest whose trees stop early answers quite unlike one whose trees do not.
                yield name, family.start
                yield name, {**family.start, "min_samples_leaf": 4}

    def _tuned(self, best: _Trial) -> _Trial:
        """Moves each setting along its list of values, for as long as that helps."""
        for setting, ladder in FAMILIES[best.family].ladders.items():
            place = ladder.index(best.values[setting])
            for values in (ladder[place + 1 :], ladder[:place][::-1]):
                further = self._walked(best, setting, values)
                if further is not best:
                    best = further
                    break
        return best

    def _walked(self, best: _Trial, setting: str, values: Sequence[Any]) -> _Trial:
        for value in values:
            if self.trials >= self._max_trials:
                break
            trial = self._try(best.family, {**best.values, setting: value})
            if trial.distance >= best.distance:
                break
            best = trial
        return best

    def _try(self, family: str, values: Values, among: int | None = None) -> _Trial:
        """Trains the pilots on their parts of the first `among` candidates, or of all.

        For a family that trains in rounds, it finds the best number of those too.
        """
        self.trials += 1
        problem, numbers = self._problem, self._task.predicts_numbers
        pilots = [
            FAMILIES[family].stages(
                values, numbers, self._seed + n, problem.x[rows], problem.y[rows]
            )
            for n, rows in enumerate(np.flatnonzero(part[:among]) for part in self.training_sets)
        ]
        observed = self._scale(self._replies.signals)
        stages: list[_Trial] = []
        for stage in zip(*pilots, strict=False):
            signals = [self._signals(estimator, n) for n, (_, estimator) in enumerate(stage)]
            stages.append(_Trial(distance(observed, signals, self._groups), family, stage[0][0]))
            best = int(np.argmin([trial.distance for trial in stages]))
            is_clearly_worse = stages[-1].distance > _CLEARLY_WORSE * stages[best].distance
            if is_clearly_worse or len(stages) - 1 - best >= _WORSE_STAGES:
                break
        return stages[best]

    def _signals(self, estimator: Any, pilot: int) -> Array:
        """Gives a pilot's scaled signals, from what the model's policy would disclose of it."""
        policy, task = self._replies.policy, self._task
        outputs = self._problem.outputs(estimator, self._x)
        replies = task.disclose(outputs, policy, rng_for(self._seed, "pilots", "noise", pilot))
        return self._scale(task.signal(replies, self._labels, policy))
