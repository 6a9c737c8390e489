"""Distillation on new records: a model learns from teachers, and never sees a member itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from xxhash import xxh3_64_intdigest

from leakgauge_models.common import Array, LeakgaugeError, Settings, joined
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import rare_values
from leakgauge_models.tasks import Model
from leakgauge_models.tasks.calibration import Curve

SHARP = 2.5  # a sharpness from which an option's name says that its labels are sharp
_FLOOR = 0.003  # shared among the classes, since a teacher may give a member's own class 0
_FEWEST_IN_A_CLASS = 10  # enough for a student that oversamples or cross-validates
_VALUES_AT_ONCE = 2**23


class Distillation(Settings):
    """How a model is distilled. The student's other settings are those of its trainer."""

    folds: int = Field(default=5, ge=2, le=20)  # each has a teacher that is trained without it
    copies: int = Field(default=4, ge=1, le=100)  # the new records that are made from each member
    # The share of each column's cells that are shuffled among a fold's new records.
    shuffled: float = Field(default=0.0, ge=0, le=1)
    # Clones are trained as the student is. The others are models of a table that scikit-learn has.
    teachers: Literal["clones", "networks", "boosted trees"] = "clones"
    task: Literal["classification", "regression"] = "classification"  # of those others
    # With a sharpness, the teachers' probabilities are calibrated and then raised to that power.
    sharpness: float | None = Field(default=None, gt=0, le=10)
    tilt: float = Field(default=0.0, ge=0, le=1)  # of that calibration, toward rare classes
    # The columns whose rare values become one value, so that the student cannot list them.
    pooled: tuple[str, ...] = ()

    @model_serializer(mode="wrap")
    def _without_empty_pooled(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves the hashes of other distillations, and so their stored models, as they are."""
        return {name: value for name, value in dump(self).items() if name != "pooled" or value}

    def __str__(self) -> str:
        name = "distillation" if self.teachers == "clones" else f"distillation from {self.teachers}"
        if self.sharpness and self.sharpness >= SHARP:
            name += " with sharp labels"
        return f"{name} on shuffled cells" if self.shuffled else name


class Lessons(NamedTuple):
    """What a student learns from."""

    records: Dataset  # new ones, each with a class drawn from its target, or with that number
    targets: Array  # [records, width]: each class's probability, or a regressor's prediction


def lessons(
    members: Dataset,
    teach: Callable[[Dataset, int], Model],
    distillation: Distillation,
    random: Generator,
) -> Lessons:
    """Makes new records from each fold, and has them labelled by a teacher that never saw it.

    `teach` trains one teacher on some members, with a seed.
    """
    if distillation.pooled:
        x = rare_values.pooled(members, members.persons, distillation.pooled)
        members = replace(members, x=x)
    fold_of = deal(members, distillation.folds, random)
    member_hashes = _hashes(members)
    inputs, on_new, on_members = [], [], []
    for number in np.unique(fold_of):
        fold = members.take(fold_of == number)
        teacher = teach(members.take(fold_of != number), int(random.integers(2**31)))
        x = members.kind.new_records(fold, distillation.copies, random)
        if distillation.shuffled:
            x = _shuffled(x, distillation.shuffled, random)
        new = _without_copies(_unlabelled(members, x), member_hashes)
        inputs.append(new.x)
        on_new.append(_outputs(teacher, new))
        if distillation.sharpness:
            on_members.append(_outputs(teacher, fold))
    records = _unlabelled(members, np.concatenate(inputs))
    outputs = joined(on_new)
    task = teacher.spec.task
    if task.predicts_numbers:
        return _of_numbers(records, outputs, task.training_labels(members))
    if distillation.sharpness:
        labels = members.y[np.argsort(fold_of, kind="stable")]
        floor = _FLOOR / len(members.classes)
        curve = Curve.fit(joined(on_members), labels, members.classes, floor, distillation.tilt)
        outputs = distillation.sharpness * curve.apply(outputs, members.classes)
    return _of_classes(records, outputs, np.unique(members.y), random)


def deal(members: Dataset, folds: int, random: Generator) -> Array:
    """Gives each member's fold [N]. Labels are spread evenly, and a person stays in one fold."""
    persons = np.arange(len(members)) if members.persons is None else members.persons
    _, first_rows, person_of = np.unique(persons, return_index=True, return_inverse=True)
    if len(first_rows) < 2:
        raise LeakgaugeError("Distillation needs the records of at least two persons.")
    order = np.lexsort((random.random(len(first_rows)), members.label_numbers[first_rows]))
    return np.asarray(np.argsort(order)[person_of] % folds)


def _of_numbers(records: Dataset, predictions: Array, labels: Array) -> Lessons:
    # A loss such as Poisson's refuses a label outside the range that the members' have.
    targets = predictions.clip(labels.min(), labels.max())
    values, places = np.unique(targets[:, 0], return_inverse=True)
    return Lessons(replace(records, y=places, classes=tuple(map(repr, values.tolist()))), targets)


def _of_classes(records: Dataset, logits: Array, present: Array, random: Generator) -> Lessons:
    """Draws a label for each record. The student gets each class in `present`, and no other."""
    logs = logits[:, present] - np.logaddexp.reduce(logits[:, present], axis=1, keepdims=True)
    # The highest of the logarithms with Gumbel's noise is a draw from the probabilities.
    noisy = logs + random.gumbel(size=logs.shape)
    drawn = noisy.argmax(axis=1)
    fewest = min(_FEWEST_IN_A_CLASS, len(drawn) // len(present))
    is_taken = np.zeros(len(drawn), bool)
    for column in np.argsort(np.bincount(drawn, minlength=len(present))):
        # A class that was drawn too seldom takes the records that it lost most narrowly.
        margins = np.where(is_taken, -np.inf, noisy[:, column] - noisy.max(axis=1))
        rows = np.argpartition(-margins, fewest - 1)[:fewest]
        drawn[rows] = column
        is_taken[rows] = True
    targets = np.zeros(logits.shape)
    targets[:, present] = np.exp(logs)
    return Lessons(replace(records, y=present[drawn]), targets)


def _shuffled(x: Array, share: float, random: Generator) -> Array:
    """Shuffles a share of each column, so that new records gather less closely round a member."""
    flat = x.reshape(len(x), -1).copy()
    for column in flat.T:
        rows = np.flatnonzero(random.random(len(flat)) < share)
        column[rows] = column[random.permutation(rows)]
    return flat.reshape(x.shape)


def _unlabelled(members: Dataset, x: Array) -> Dataset:
    """Makes records of new inputs, with no label, id or person of a member."""
    ids = np.arange(len(x)).astype(str)
    return replace(members, x=x, y=np.zeros(len(x), members.y.dtype), ids=ids, persons=None)


def _without_copies(new: Dataset, member_hashes: Array) -> Dataset:
    """Drops the records that equal a member, as far as that leaves most of them.

    Where few rows are possible, it drops only those that no second member has.
    """
    hashes = _hashes(new)
    distinct, counts = np.unique(member_hashes, return_counts=True)
    for unwanted in (distinct, distinct[counts == 1]):
        is_copy = np.isin(hashes, unwanted)
        if is_copy.mean() <= 0.5:
            return new.take(~is_copy)
    return new


def _hashes(data: Dataset) -> Array:
    rows = (row for batch in data.batches() for row in data.kind.fingerprints(batch))
    return np.fromiter((xxh3_64_intdigest(row.tobytes()) for row in rows), np.uint64)


def _outputs(teacher: Model, data: Dataset) -> Array:
    batches = data.batches(max(1, _VALUES_AT_ONCE // data.x[0].size))
    return joined([teacher.predict(batch) for batch in batches]).astype(np.float64)
