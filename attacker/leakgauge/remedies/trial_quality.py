"""What an option should cost in each measure of quality, as its trial models show."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.evaluation.accuracy import Mean, accuracies, of_scores
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.trials import Trials
from leakgauge_models.common import Array
from leakgauge_models.tasks import Task
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.tasks.traits import LOWER_IS_BETTER, worsening

_MOST_TO_FIT = 20_000  # predictions. A curve has few numbers, so more would only take longer
_CLEAR = 2  # standard errors


class Drop(NamedTuple):
    """By how much a measure is expected to be worse than that of the owner's model."""

    value: float
    deviation: float  # its standard error


@dataclass(frozen=True)
class HeldOut:
    """The predictions of several trial models, each for records that it did not train on."""

    records: Array  # [predictions]: the record that each is for
    outputs: Array  # [predictions, width]
    errors: Array  # [predictions]


class TrialQuality:
    """Compares an option's trial models with the owner's model.

    Options are compared with unchanged clones on the members. The non-members are kept for the
    final check, and until then only show how those clones differ from her model.
    """

    def __init__(
        self, trials: Trials, audited: AuditOutcomes, task: Task, lacking: Collection[str]
    ) -> None:
        """`audited` and `task` are those of the owner's model, which has no `lacking` measures."""
        self._trials = trials
        self._audited = audited
        self._lacking = lacking
        self._owners, _ = audited.qualities(task)
        self._task, self._labels = trials.task_and_labels(task)
        self._member = audited.member[audited.unit]  # by record
        self._answered = ~np.isnan(audited.errors)  # the non-members that her model was asked about
        self._clones: dict[int, tuple[dict[str, Mean], dict[str, Mean]]] = {}  # by their number

    def on_members(self, option: Option, count: int) -> HeldOut:
        """Gives the out-of-fold predictions of an option's first `count` models."""
        return self._held_out(option, count, self._member)

    def on_non_members(self, option: Option, count: int) -> HeldOut:
        return self._held_out(option, count, self._answered)

    def curve(self, predictions: HeldOut, floor: float, tilt: float) -> Curve:
        """Fits a calibration curve to these predictions."""
        some = slice(None, None, len(predictions.records) // _MOST_TO_FIT + 1)
        labels = self._labels[predictions.records[some]]
        logits, classes = predictions.outputs[some], self._task.spec.classes
        return Curve.fit(logits, labels, classes, floor, tilt).steepened(logits, labels, classes)

    def through(self, curve: Curve | None, predictions: HeldOut) -> HeldOut:
        """Gives the predictions as the models would make them with this curve."""
        if curve is None:
            return predictions
        outputs = curve.apply(predictions.outputs, self._task.spec.classes)
        errors = self._task.errors(outputs, self._labels[predictions.records])
        return HeldOut(predictions.records, outputs, errors)

    def drops(self, on_members: HeldOut, count: int) -> dict[str, Drop]:
        """Estimates each measure's drop, from the predictions of `count` models."""
        clones, _ = self._of_clones(count)
        measured = self._measures(on_members)
        drops = {}
        for name, before in clones.items():
            by_option = _drop(name, before, measured[name])
            total = by_option.value + self._lost_by_cloning(name, count)
            drops[name] = Drop(total, by_option.deviation)
        return drops

    def drops_on_non_members(self, predictions: HeldOut) -> dict[str, float]:
        """Gives what these predictions lose to those of the owner's model for the same records."""
        measured = self._measures(predictions)
        return {
            name: worsening(name, owners.value, measured[name].value)
            for name, owners in self._owners.items()
            if name in measured
        }

    def expected(self, drops: dict[str, Drop], count: int) -> dict[str, float]:
        """Gives the measures to expect on the non-members, after these drops."""
        clones, _ = self._of_clones(count)
        expected = {}
        for name, drop in drops.items():
            start = self._owners.get(name, clones[name]).value
            expected[name] = start + drop.value if name in LOWER_IS_BETTER else start - drop.value
        return expected

    def _lost_by_cloning(self, name: str, count: int) -> float:
        """The limits are on drops from the owner's model, which its clones may not equal."""
        _, clones = self._of_clones(count)
        if name not in self._owners or name not in clones:
            return 0.0
        drop = _drop(name, self._owners[name], clones[name])
        if drop.value > 0:
            return drop.value
        # Her model's bad luck on these records leaves no room on fresh ones.
        return min(0.0, drop.value + _CLEAR * drop.deviation)

    def _of_clones(self, count: int) -> tuple[dict[str, Mean], dict[str, Mean]]:
        """The measures of so many unchanged clones, on the members and on the non-members."""
        if count not in self._clones:
            self._clones[count] = (
                self._measures(self.on_members(UNCHANGED, count)),
                self._measures(self.on_non_members(UNCHANGED, count)),
            )
        return self._clones[count]

    def _held_out(self, option: Option, count: int, wanted: Array) -> HeldOut:
        is_held_out = np.stack([wanted & ~self._trials.trained(index) for index in range(count)])
        return HeldOut(
            records=np.nonzero(is_held_out)[1],
            outputs=self._trials.outputs(option, count)[is_held_out],
            errors=self._trials.errors(option, count, self._labels, self._task)[is_held_out],
        )

    def _measures(self, predictions: HeldOut) -> dict[str, Mean]:
        if not len(predictions.records):
            return {}
        labels = self._labels[predictions.records]
        units = self._audited.unit[predictions.records]
        measures = accuracies(predictions.errors, labels, units, self._task)
        measures |= of_scores(predictions.outputs, labels, units, self._task)
        return {name: mean for name, mean in measures.items() if name not in self._lacking}


def _drop(name: str, before: Mean, after: Mean) -> Drop:
    """Compares two measurements on the same records."""
    deviation = float(np.linalg.norm(before.parts - after.parts))
    return Drop(worsening(name, before.value, after.value), deviation)
