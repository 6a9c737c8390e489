"""Labelled records in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Self

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, digest, replacing, rng_for
from leakgauge_models.common.errors import UnknownLabels, some_of
from leakgauge_models.common.spelling import all_whole, label_text, plain, respelling
from leakgauge_models.inputs import ColumnType, Disguise, InputKind, cells, numerals
from leakgauge_models.tasks import ModelSpec, Regression

MAX_BYTES = 8 * 2**30
MANY_LABELS = 20
# The one column of a model that is asked by a record's id, as saved predictions are.
BY_ID = ("(id)",)
NO_LABEL = ("(no label)",)  # the one class of texts that have no labels


@dataclass(frozen=True, eq=False)
class Dataset:
    """N records, each with an input, a label and an id."""

    # [N, channels, height, width] as uint8 or float32, [N, features] as float32, or cells.
    x: Array
    y: Array  # [N], indexes into classes
    ids: Array  # [N], text
    classes: tuple[str, ...]
    columns: tuple[str, ...] | None = None  # the names, where x is cells
    types: tuple[ColumnType, ...] | None = None  # of the columns, where the source showed them
    notes: tuple[str, ...] = ()  # what its reader left out or set aside
    persons: Array | None = None  # [N]: numbers that are equal for the records of one person
    is_array: bool = False  # plain numbers, though they may have the shape of images

    def __len__(self) -> int:
        return len(self.y)

    @property
    def column_types(self) -> cells.ColumnTypes:
        """The named columns with their types. Empty where columns have no names."""
        return dict(zip_longest(self.columns or (), self.types or ()))

    @property
    def has_measured_labels(self) -> bool:
        """Whether the labels are numbers with fractions, or too many numbers to be classes."""
        many = len(self.classes) > (MANY_LABELS if all_whole(self.classes) else 2)
        return many and bool(numerals.decimal_marks(self.classes))

    @cached_property
    def label_numbers(self) -> Array:
        """Each label [N] as a number: itself where it is a measurement, or else its class's."""
        return Regression.training_labels(self) if self.has_measured_labels else self.y

    @property
    def text_columns(self) -> dict[str, Array]:
        """The cells [N] of each named column that holds text."""
        named = zip(self.columns or (), self.x.T, strict=False)
        return {name: column for name, column in named if cells.text_columns(column[:, None])[0]}

    @property
    def texts(self) -> list[str] | None:
        """The inputs, where each is a free text."""
        return self.kind.texts(self.x)

    def inputs(self, rows: Array | slice = slice(None)) -> Array:
        """Records as they travel: float32, with pixels in [0, 1]."""
        stored = self.x[rows]
        return stored / np.float32(255) if stored.dtype == np.uint8 else stored

    def batches(self, size: int = 1024) -> Iterator[Array]:
        """All inputs, without holding them all as floats."""
        return (self.inputs(slice(start, start + size)) for start in range(0, len(self), size))

    def take(self, rows: Array | slice) -> "Dataset":
        """Some of the records, with all of the classes."""
        persons = None if self.persons is None else self.persons[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], ids=self.ids[rows], persons=persons)

    def with_inputs(
        self, x: Array, columns: tuple[str, ...] | None, types: tuple[ColumnType, ...] | None
    ) -> Self:
        """The same records, with their inputs in another form."""
        return replace(self, x=x, columns=columns, types=types)

    def shaped_for(self, spec: ModelSpec, owner: str) -> "Dataset":
        """The records in the form that a model takes. A refusal calls that model `owner`."""
        if spec.columns == BY_ID:
            return self.with_inputs(self.ids[:, None].astype(object), BY_ID, None)
        return self.kind.conform(self, spec, owner)

    def disguised(self, disguise: Disguise, seed: int) -> "Dataset":
        """The records with their inputs altered, in the same way for the same seed."""
        self.kind.require_steps(disguise)
        assert not disguise.is_aimed, "a run's tactics apply those"
        return replace(self, x=self.kind.disguised(self, disguise, rng_for(seed, "disguise")))

    def labelled_as(self, classes: tuple[str, ...], owner: str) -> "Dataset":
        """The records with their labels as indexes into another list of classes."""
        return replace(self, y=self.columns_in(classes, owner), classes=classes)

    def columns_in(self, classes: Sequence[str], owner: str) -> Array:
        """Each record's label [N] as a column of a model that knows `classes`."""
        if self.classes == NO_LABEL and tuple(classes) != NO_LABEL:
            raise LeakgaugeError("The texts have no labels. Name their column with --label.")
        column = {label_text(name): index for index, name in enumerate(classes)}
        column |= {name: index for index, name in enumerate(classes)}
        spellings = respelling(column)
        for name in self.classes:
            key = plain(label_text(name))
            if name not in column and key in spellings:
                column[name] = column[spellings[key]]
        present = [self.classes[index] for index in np.unique(self.y)]
        if unknown := [name for name in present if name not in column]:
            raise UnknownLabels(
                f"The labels {some_of(unknown)} are not among {owner} classes: {some_of(classes)}. "
                "Spell them as in training, list them in the model's order with --classes, or "
                "remove those records. If one stands for no label, give it with --missing."
            )
        return np.asarray(np.array([column.get(name, -1) for name in self.classes])[self.y])

    @cached_property
    def bare_spec(self) -> ModelSpec:
        """The form of the inputs alone. It has no classes, and shows none of their values."""
        return ModelSpec.bare(self.x.shape[1:], self.columns, self.is_array)

    @cached_property
    def kind(self) -> InputKind:
        return self.bare_spec.kind

    @cached_property
    def spec(self) -> ModelSpec:
        """The spec of a classifier of these records, with the range that their inputs have."""
        low, high = self.kind.value_range(self.x)
        return self.bare_spec.changed(classes=self.classes, low=low, high=high)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the records, which names whatever is made from them."""
        parts: list[object] = [self.kind.fingerprints(self.x), self.y, self.ids.tolist()]
        if self.classes:
            parts.append(self.classes)
        if self.columns:
            parts.append(self.columns)
        if self.persons is not None:
            parts.append(self.persons)
        return digest(*parts)

    def statistics(self) -> tuple[Array, Array]:
        """Mean and deviation of each channel or feature, from about 5,000 evenly spread records."""
        sample = self.inputs(slice(None, None, max(1, len(self) // 5000)))
        axes = (0, *range(2, sample.ndim))
        deviation = sample.std(axis=axes, dtype=np.float64)
        return sample.mean(axis=axes, dtype=np.float64), np.where(deviation > 0, deviation, 1.0)

    def save(self, path: Path) -> None:
        """Writes an .npz file that `load_data` reads."""
        with replacing(path) as scratch, scratch.open("wb") as file:
            arrays = self.kind.to_arrays(self)
            if self.persons is not None:
                arrays["leakgauge_persons"] = self.persons
            np.savez(file, y=self.y, ids=self.ids, classes=np.array(self.classes), **arrays)
