"""Labelled records in memory."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.errors import LeakgaugeError, UnknownLabels, some_of
from leakgauge_models.common.labels import label_text
from leakgauge_models.common.storage import digest, replacing
from leakgauge_models.data.table_options import places_among, plain, respelling
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import TEXT, ColumnType
from leakgauge_models.inputs.spec import ModelSpec
from leakgauge_models.training.recipe import Recipe

MAX_BYTES = 8 * 2**30


@dataclass(frozen=True, eq=False)
class Dataset:
    # [N, channels, height, width] as uint8 or float32, [N, features] as float32, or cells.
    x: Array
    y: Array  # [N], indexes into classes
    ids: Array  # [N], text
    classes: tuple[str, ...]
    columns: tuple[str, ...] | None = None  # the names, where x is cells
    types: tuple[ColumnType, ...] | None = None  # of the columns, where the source showed them
    notes: tuple[str, ...] = ()  # what its reader left out or set aside

    def __len__(self) -> int:
        return len(self.y)

    @property
    def column_types(self) -> cells.ColumnTypes:
        """Empty unless it is a table with named columns."""
        return dict(zip_longest(self.columns or (), self.types or ()))

    def inputs(self, rows: Array | slice = slice(None)) -> Array:
        """Records as they travel: float32, with pixels in [0, 1]."""
        stored = self.x[rows]
        return stored / np.float32(255) if stored.dtype == np.uint8 else stored

    def batches(self, size: int = 1024) -> Iterator[Array]:
        """All inputs, without holding them all as floats."""
        return (self.inputs(slice(start, start + size)) for start in range(0, len(self), size))

    def take(self, rows: Array | slice) -> "Dataset":
        return replace(self, x=self.x[rows], y=self.y[rows], ids=self.ids[rows])

    def shaped_for(self, spec: ModelSpec, owner: str) -> "Dataset":
        """With a model's columns in its order, or as plain numbers where it names none."""
        if self.columns and spec.columns:
            places = places_among(self.columns, spec.columns)
            if lacking := [name for name, at in zip(spec.columns, places, strict=True) if at < 0]:
                raise LeakgaugeError(f"{owner} takes the columns {some_of(lacking)}, too.")
            x = self.x if places == [*range(len(self.columns))] else self.x[:, places]
            _require_text(x, spec, owner)
            types = self.types and tuple(self.types[at] for at in places)
            return replace(self, x=x, columns=spec.columns, types=types)
        if self.x.shape[1:] != spec.shape:
            given = f": {some_of(self.columns, 12)}" if self.columns else ""
            raise LeakgaugeError(
                f"{owner} takes inputs of shape {spec.shape}, not {self.x.shape[1:]}{given}."
            )
        if spec.columns:
            return replace(self, x=self.x.astype(object), columns=spec.columns)
        if not self.columns:
            return self
        values = cells.numbers(self.x).astype(np.float32)
        if (unfit := ~np.isfinite(values)).any():
            row, column = np.argwhere(unfit)[0]
            raise LeakgaugeError(
                f"{owner} takes numbers only, and the column {self.columns[column]!r} is text or "
                f"missing in the record {some_of([self.ids[row]])}."
            )
        return replace(self, x=values, columns=None, types=None)

    def labelled_as(self, classes: tuple[str, ...], owner: str) -> "Dataset":
        return replace(self, y=self.columns_in(classes, owner), classes=classes)

    def columns_in(self, classes: Sequence[str], owner: str) -> Array:
        """Each record's label [N] as a column of a model that knows `classes`."""
        column = {label_text(name): index for index, name in enumerate(classes)}
        column |= {name: index for index, name in enumerate(classes)}
        spellings = respelling(column)
        for name in self.classes:
            if name not in column and (key := plain(label_text(name))) in spellings:
                column[name] = column[spellings[key]]
        present = [self.classes[index] for index in np.unique(self.y)]
        if unknown := [name for name in present if name not in column]:
            raise UnknownLabels(
                f"The labels {some_of(unknown)} are not among {owner} classes: {some_of(classes)}. "
                "Spell them as in training, list them in the model's order with --classes, or "
                "remove those records."
            )
        columns: Array = np.array([column.get(name, -1) for name in self.classes])[self.y]
        return columns

    @cached_property
    def spec(self) -> ModelSpec:
        if self.x.ndim == 4:
            return ModelSpec(shape=self.x.shape[1:], classes=self.classes)
        values = cells.numbers(self.x) if self.columns else self.x
        low, high = (np.nan_to_num(end.reduce(values)).tolist() for end in (np.fmin, np.fmax))
        return ModelSpec(
            shape=self.x.shape[1:], classes=self.classes, low=low, high=high, columns=self.columns
        )

    @cached_property
    def fingerprint(self) -> str:
        names = [self.columns] if self.columns else []
        return digest(cells.comparable(self.x), self.y, self.ids.tolist(), self.classes, *names)

    def statistics(self) -> tuple[Array, Array]:
        """Mean and deviation of each channel or feature, from about 5,000 evenly spread records."""
        sample = self.inputs(slice(None, None, max(1, len(self) // 5000)))
        axes = (0, *range(2, sample.ndim))
        deviation = sample.std(axis=axes, dtype=np.float64)
        return sample.mean(axis=axes, dtype=np.float64), np.where(deviation > 0, deviation, 1.0)

    def require_trainable(self, recipe: object) -> None:
        if len(self) < 4 or len(self.classes) < 2:
            raise LeakgaugeError("Training needs at least 4 records and 2 classes.")
        if not isinstance(recipe, Recipe):
            return
        for_images = recipe.arch != "mlp" or recipe.flip or recipe.shift or recipe.cutout
        if for_images and not self.spec.is_image:
            raise LeakgaugeError(
                "The data is a table, and this recipe is for images. "
                "Use --arch mlp, with no flip, shift or cutout."
            )
        if recipe.arch == "densenet121" and min(self.spec.shape[1:]) < 8:
            raise LeakgaugeError("densenet121 needs images of at least 8×8.")

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            arrays: dict[str, Any] = {"x": self.x, "channels_first": True}
            if self.columns:
                # Text is kept as JSON, since numpy would pickle it or pad every cell alike.
                texts = zip(self.columns, self.x.T, cells.text_columns(self.x), strict=True)
                table = [
                    [name, text.tolist() if is_text else None] for name, text, is_text in texts
                ]
                stored = np.frombuffer(json.dumps(table).encode(), np.uint8)
                arrays = {"x": cells.numbers(self.x), "leakgauge_table": stored}
            if self.columns and self.types:
                types = json.dumps([each.model_dump(exclude_defaults=True) for each in self.types])
                arrays["leakgauge_types"] = np.frombuffer(types.encode(), np.uint8)
            np.savez(file, y=self.y, ids=self.ids, classes=np.array(self.classes), **arrays)


def _require_text(x: Array, spec: ModelSpec, owner: str) -> None:
    """Digits that were read as a number have lost their spelling: 007 is not 7."""
    textual = {name for name, each in spec.column_types.items() if each.kind == TEXT}
    for name, column, is_text in zip(spec.columns or (), x.T, cells.text_columns(x), strict=True):
        if name in textual and not is_text and any(cell == cell for cell in column):
            raise LeakgaugeError(
                f"{owner} takes the column {name!r} as text, and it was read as numbers. "
                "Name it with --text."
            )
