"""Distillation on new records: a model learns from teachers, and never sees a member itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field

from leakgauge_models.common import Array, LeakgaugeError, Settings, joined
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Model


class Distillation(Settings):
    """How a model is distilled. The student's other settings are those of its trainer."""

    folds: int = Field(default=5, ge=2, le=20)  # each has a teacher that is trained without it
    copies: int = Field(default=4, ge=1, le=100)  # the new records that are made from each member

    def __str__(self) -> str:
        return "distillation"


class Lessons(NamedTuple):
    """What a student learns from."""

    records: Dataset  # new ones, labelled with the likeliest class or the predicted number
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
    fold_of = deal(members, distillation.folds, random)
    inputs, outputs = [], []
    for fold in np.unique(fold_of):
        teacher = teach(members.take(fold_of != fold), int(random.integers(2**31)))
        x = members.kind.new_records(members.take(fold_of == fold), distillation.copies, random)
        inputs.append(x)
        outputs += [teacher.predict(batch) for batch in _unlabelled(members, x).batches(8192)]
    records = _unlabelled(members, np.concatenate(inputs))
    targets = joined(outputs).astype(np.float64)
    if teacher.spec.task.predicts_numbers:
        values, places = np.unique(targets[:, 0], return_inverse=True)
        labels = tuple(map(repr, values.tolist()))
        return Lessons(replace(records, y=places, classes=labels), targets)
    targets = np.exp(targets - np.logaddexp.reduce(targets, axis=1, keepdims=True))
    return Lessons(replace(records, y=targets.argmax(axis=1)), targets)


def deal(members: Dataset, folds: int, random: Generator) -> Array:
    """Gives each member's fold [N]. Labels are spread evenly, and a person stays in one fold."""
    owners = np.arange(len(members)) if members.persons is None else members.persons
    _, first_rows, owner_of = np.unique(owners, return_index=True, return_inverse=True)
    if len(first_rows) < 2:
        raise LeakgaugeError("Distillation needs the records of at least two persons.")
    order = np.lexsort((random.random(len(first_rows)), members.label_numbers[first_rows]))
    return np.asarray(np.argsort(order)[owner_of] % folds)


def _unlabelled(members: Dataset, x: Array) -> Dataset:
    """Makes records of new inputs, with no label, id or person of a member."""
    ids = np.arange(len(x)).astype(str)
    return replace(members, x=x, y=np.zeros(len(x), members.y.dtype), ids=ids, persons=None)
