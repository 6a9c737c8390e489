"""What a model says of the non-members, from which its quality is measured."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leakgauge.audits.check.answers import Answers
from leakgauge.audits.read.records import Records
from leakgauge.evaluation import accuracy
from leakgauge.evaluation.accuracy import Mean
from leakgauge_models.common import Array
from leakgauge_models.tasks import Task
from leakgauge_models.tasks.traits import OF_PROBABILITIES


@dataclass(frozen=True)
class Predictions:
    """A model's errors and outputs by record. Both are NaN but for non-members with an answer."""

    errors: Array  # [N]
    # [N, width]. None for a model that gives only labels, or whose scores a policy has altered.
    outputs: Array | None
    are_margins: bool  # as an SVM's are: they rank records, but stand for no probabilities

    @classmethod
    def of(
        cls,
        records: Records,
        task: Task,
        answers: Answers,
        decision_errors: Array | None,
        are_margins: bool,
    ) -> Self:
        """Reads the answers. `decision_errors` are those of the model's own labels, if any."""
        is_non_member = ~records.member[answers.rows]
        rows, replies = answers.rows[is_non_member], answers.replies[is_non_member]
        errors = decision_errors
        if errors is None:
            errors = np.full(len(records.member), np.nan)
            labels = task.labels(records.candidates.take(rows), "the model's")
            errors[rows] = task.errors(replies, labels)
        exact = task.outputs_behind(replies) if answers.policy.is_full else None
        if exact is None or not len(rows):
            return cls(errors, None, are_margins)
        outputs = np.full((len(records.member), task.width), np.nan, np.float32)
        outputs[rows] = exact
        return cls(errors, outputs, are_margins)

    def without(self, rows: Array) -> Self:
        """The predictions as if the records in this mask [N] had not been asked about."""
        return replace(self, errors=np.where(rows, np.nan, self.errors))

    def qualities(self, task: Task | type[Task], labels: Array, units: Array) -> dict[str, Mean]:
        """Gives every measure that these show, with the main one first. Arguments are [N]."""
        known = ~np.isnan(self.errors)
        if not known.any():
            return {}
        found = accuracy.accuracies(self.errors[known], labels[known], units[known], task)
        if self.outputs is not None:
            found |= accuracy.of_scores(self.outputs[known], labels[known], units[known], task)
        if self.are_margins:
            return {name: mean for name, mean in found.items() if name not in OF_PROBABILITIES}
        return found
