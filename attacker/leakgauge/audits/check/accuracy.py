"""Whether the model is being read rightly. If it is not, it would look safer than it is."""

import math
import time
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom, mannwhitneyu

from leakgauge.audits.check.answers import Answers
from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge.evaluation.accuracy import errors_of
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.targets import BudgetedTarget, Description, ReplyCache
from leakgauge_models.common import Array, LeakgaugeError, Settings
from leakgauge_models.tasks import ModelSpec, Task

_CLEARLY_BETTER, _LEVEL = 0.1, 0.001
_MAX_TEXTS_OF_EACH = 48  # each has many tokens, and takes long
_MAX_OF_EACH, _MAX_EARLY, _MAX_REPEATED, _IMBALANCED = 500, 64, 16, 2 / 3


class Accuracy(Settings):
    members: float
    non_members: float
    commonest_class: float  # what always answering it, or a regressor's mean, scores on members
    queries: int
    seconds_a_query: float
    is_poor: bool = False  # it tells its own members' classes apart no better than guessing
    is_repeatable: bool = True


class WrongClassOrder(LeakgaugeError):
    """The model would be clearly more accurate with its classes in another order."""


@dataclass(frozen=True)
class AccuracySample:
    """The records on which an audit checks a model's answers."""

    records: Records
    rows: Array
    repeats: int  # how many of the first rows are asked twice more
    base: PretrainedModel | None = None

    @classmethod
    def of(
        cls,
        records: Records,
        said: Description,
        cap: float,
        is_paid: bool,
        base: PretrainedModel | None = None,
    ) -> Self:
        """Draws at most a tenth of `cap`. Where queries are paid for, the repeats count too."""
        most = _MAX_TEXTS_OF_EACH if said.spec.is_language_model else _MAX_OF_EACH
        rows = balanced_sample(records.member, max(1, int(min(most, cap / 20))))
        repeats = 0 if said.disclosure.noise else min(_MAX_REPEATED, len(rows) // 16)
        if is_paid and repeats:
            larger = records.member[rows] == (records.member[rows].mean() > 0.5)
            rows = np.delete(rows, np.flatnonzero(larger)[-2 * repeats :])
        return cls(records, rows, repeats, base)

    @property
    def queries(self) -> int:
        return len(self.rows) + 2 * self.repeats

    @property
    def queries_beside_a_run(self) -> int:
        """What the checks cost where a run has paid for every record's reply."""
        return len(self._first_members) + 2 * self.repeats

    @property
    def _first_members(self) -> Array:
        return np.flatnonzero(member := self.records.member)[: min(_MAX_EARLY, len(member) // 16)]

    def check_early(self, target: BudgetedTarget) -> None:
        """Refuses a plainly wrong order of classes, or a wrong base, from a few members."""
        rows, shares, _ = Answers.asked(self.records, target, self._first_members)
        labels = _labels(self.records, target.description.spec, rows)
        self._require_base(rows, shares, target.description)
        if classes := target.description.spec.classes:
            _require_class_order(shares.argmax(axis=1), labels, classes)

    def _require_base(self, rows: Array, replies: Array, said: Description) -> None:
        if self.base is not None and said.spec.is_language_model:
            texts = self.records.candidates.x[rows[:_MAX_REPEATED], 0].tolist()
            self.base.compared(texts, replies[:_MAX_REPEATED], said.spec, said.disclosure)

    def check(
        self, target: BudgetedTarget, cache: ReplyCache | None = None
    ) -> tuple[Accuracy, Answers]:
        """Measures accuracy and repeatability, and refuses a wrong order of classes."""
        started, said = time.perf_counter(), target.description
        member, task = self.records.member[self.rows], said.spec.task
        answers = Answers.asked(self.records, target, self.rows, cache)
        shares, labels = answers.replies, _labels(self.records, said.spec, self.rows)
        seconds, task = time.perf_counter() - started, task.scaled_to(labels)
        self._require_base(self.rows, shares, said)
        repeated = self.rows[: self.repeats]
        again = (Answers.asked(self.records, target, repeated).replies for _ in range(2))
        is_repeatable = not self.repeats or _repeats(task, said, shares[: self.repeats], *again)
        fit, baseline = task.accuracy(shares[member], labels[member]), 0.0
        if classes := said.spec.classes:
            _require_class_order(shares[member].argmax(axis=1), labels[member], classes)
            baseline = np.bincount(labels[member]).max() / member.sum()
        accuracy = Accuracy(
            members=fit,
            non_members=task.accuracy(shares[~member], labels[~member]),
            commonest_class=baseline,
            queries=target.queries,
            seconds_a_query=seconds / len(self.rows),
            is_poor=_is_poor(shares[member], labels[member]) if classes else fit <= 0,
            is_repeatable=is_repeatable,
        )
        return accuracy, answers


def non_member_errors(records: Records, spec: ModelSpec, answers: Answers) -> Array:
    """The error [N] of each non-member that has an answer, and NaN for the rest."""
    errors = np.full(len(records.member), np.nan)
    if spec.is_language_model:
        return errors  # it has no label to be right or wrong about
    others = ~records.member[answers.rows]
    rows = answers.rows[others]
    labels = _labels(records, spec, rows)
    errors[rows] = errors_of(answers.replies[others], labels, bool(spec.classes))
    return errors


def _labels(records: Records, spec: ModelSpec, rows: Array) -> Array:
    return spec.task.labels(records.candidates.take(rows), "the model's")


def _repeats(task: Task, said: Description, in_batch: Array, first: Array, second: Array) -> bool:
    """Whether answers are the same again, and in other company but for rounding."""
    policy = said.disclosure
    # A policy that rounds or hides makes a large step of a small one.
    steps = policy.decimals is not None or policy.top_k is not None
    if not said.spec.classes:
        alike = steps or task.differences(in_batch, first).max() < 0.02
        return bool(alike and task.differences(first, second).max() < 1e-3)
    batched, once, twice = (np.log(np.maximum(each, 1e-30)) for each in (in_batch, first, second))
    alike = steps or np.allclose(batched, once, rtol=0.02, atol=0.1)
    return bool(alike and np.allclose(once, twice, rtol=1e-3, atol=1e-3))


def _is_poor(shares: Array, labels: Array) -> bool:
    """Whether the model tells classes apart no better than guessing, allowing for imbalance."""
    present, counts = np.unique(labels, return_counts=True)
    right, commonest = shares.argmax(axis=1) == labels, counts.max() / len(labels)
    balanced = np.mean([right[labels == each].mean() for each in present])
    if right.mean() > min(commonest + 0.01, 0.99) or balanced > 1 / len(present) + _CLEARLY_BETTER:
        return False
    if commonest < _IMBALANCED or right.mean() < commonest - 0.02:
        return True
    usual = present[counts.argmax()]
    own, others = shares[labels == usual, usual], shares[labels != usual, usual]
    return not mannwhitneyu(own, others, alternative="greater").pvalue < 0.05


def _require_class_order(predicted: Array, labels: Array, classes: tuple[str, ...]) -> None:
    accuracy, commonest = (predicted == labels).mean(), np.bincount(labels).max() / len(labels)
    confusion = np.eye(len(classes)) / 1000  # so that a class which is never seen stays in place
    np.add.at(confusion, (predicted, labels), 1)
    columns, meanings = linear_sum_assignment(confusion, maximize=True)
    hits = int(confusion[columns, meanings].round().sum())
    best, orders = hits / len(labels), math.lgamma(len(classes) + 1)
    by_luck = binom.logsf(hits - 1, len(labels), min(commonest, 0.5)) + orders
    if best >= max(0.5, accuracy + 2 * _CLEARLY_BETTER) and by_luck < math.log(_LEVEL):
        raise WrongClassOrder(
            f"The model is {accuracy:.0%} accurate on the members, and would be {best:.0%} "
            "with its classes in another order. Check the labels and the order of the columns. If "
            f"those are right, give --classes {','.join(classes[meaning] for meaning in meanings)}"
        )
