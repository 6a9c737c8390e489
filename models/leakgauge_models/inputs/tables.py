"""Rows of a table with named columns, whose cells may be text or missing."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.common.spelling import label_text, places_among
from leakgauge_models.inputs import cells, dates
from leakgauge_models.inputs.alterations import Alterations, RowAlterations
from leakgauge_models.inputs.base import LARGEST, TOO_LARGE, InputKind, InvalidInputs, only_tensor
from leakgauge_models.inputs.column_types import (
    EXACT_INTEGERS,
    NUMBER,
    TEXT,
    ColumnType,
    is_missing,
)
from leakgauge_models.inputs.disguises import Disguise, disguised_numbers
from leakgauge_models.inputs.embeddings import Embedding, FeatureEmbedding
from leakgauge_models.inputs.layout import Layout, Port
from leakgauge_models.inputs.new_records import new_cells
from leakgauge_models.inputs.numerals import read_number
from leakgauge_models.inputs.protocols import InputRecords, InputSpec, RecordsT
from leakgauge_models.inputs.table_encoder import TableEncoder
from leakgauge_models.inputs.table_features import TableFeatures
from leakgauge_models.inputs.words import is_free_text, weighed_words
from leakgauge_proto.tables import decode_table, encode_table

_ISO_START = re.compile(r"\d{4}-\d\d-\d\d.{0,30}$")


class Tables(InputKind):
    """Records whose inputs are cells, which a model finds by the names of their columns."""

    dtype = object
    misreadings: tuple[str, ...] = (
        "a scaler or an encoder that is kept apart from the model",
        "columns that are swapped or in other units",
    )

    @classmethod
    def claims(cls, shape: tuple[int, ...], columns: tuple[str, ...] | None) -> bool:
        return bool(columns)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.spec.columns or ()

    @cached_property
    def _types(self) -> list[ColumnType | None]:
        return list(map(self.spec.column_types.get, self._names))

    def to_arrays(self, data: InputRecords) -> dict[str, Any]:
        # Text is kept as JSON, since numpy would pickle it or pad every cell alike.
        text = {name: column.tolist() for name, column in data.text_columns.items()}
        table = [[name, text.get(name)] for name in self._names]
        arrays = {"x": cells.numbers(data.x), "leakgauge_table": _json_bytes(table)}
        if data.types:
            types = [known.model_dump(exclude_defaults=True) for known in data.types]
            arrays["leakgauge_types"] = _json_bytes(types)
        return arrays

    def packed(self, x: Array) -> Array:
        return _json_bytes(x.tolist())

    def unpacked(self, packed: Array) -> Array:
        return np.array(json.loads(packed.tobytes()), object)

    def value_range(self, x: Array) -> tuple[tuple[float, ...], ...]:
        return super().value_range(cells.numbers(x))

    def conform(self, data: RecordsT, model: InputSpec, owner: str) -> RecordsT:
        """Puts the columns in the model's order, or makes plain numbers where it names none."""
        if cells.is_text_input(model.columns):
            raise LeakgaugeError(f"{owner} takes one text. Name its column with --input.")
        if model.columns:
            places = places_among(self._names, model.columns)
            if lacking := [name for name, at in zip(model.columns, places, strict=True) if at < 0]:
                raise LeakgaugeError(f"{owner} takes the columns {some_of(lacking)}, too.")
            x = data.x if places == list(range(len(self._names))) else data.x[:, places]
            _require_text(x, model, owner)
            types = tuple(data.types[at] for at in places) if data.types else data.types
            return data.with_inputs(x, model.columns, types)
        values = cells.numbers(super().conform(data, model, owner).x).astype(np.float32)
        unfit = ~np.isfinite(values)
        if unfit.any():
            row, column = np.argwhere(unfit)[0]
            raise LeakgaugeError(
                f"{owner} takes numbers only, and the column {self._names[column]!r} is text or "
                f"missing in the record {some_of([data.ids[row]])}."
            )
        return data.with_inputs(values, None, None)

    def made_up(self, unit: Array, text: Collection[str]) -> Array:
        blanks = [""] * len(unit)
        named = zip(self._names, super().made_up(unit, text).T, strict=True)
        return cells.from_columns([blanks if name in text else numbers for name, numbers in named])

    def validated(self, inputs: Array) -> Array:
        """Checks cells, and gives each its column's type, so that equal rows are equal."""
        if (np.abs(cells.numbers(inputs)) > LARGEST).any():
            raise InvalidInputs(TOO_LARGE)
        typed = inputs.copy()
        is_text = cells.text_columns(inputs)
        for place, known in enumerate(self._types):
            if known is not None and known.kind != (TEXT if is_text[place] else NUMBER):
                typed[:, place] = _converted(inputs[:, place], known, is_text[place])
        return typed

    def encode(self, inputs: Array, request: Any) -> None:
        request.table.CopyFrom(encode_table(inputs, self._names))

    def decode(self, request: Any) -> Array:
        if request.HasField("table"):
            return decode_table(request.table, self._names)
        return super().decode(request).astype(object)

    def row_bytes(self, inputs: Array) -> Array:
        sizes = np.full(len(inputs), 8 * inputs.shape[1])
        for column in inputs[:, cells.text_columns(inputs)].T:
            sizes += [len((text or "").encode()) for text in column]
        return sizes

    def ports(self, layout: Layout) -> list[Port]:
        ports = []
        for name, known in zip(self._names, self._types, strict=True):
            takes_text = known is not None and known.kind != NUMBER
            ports.append(Port(name, np.dtype(object if takes_text else np.float64), (-1, 1)))
        return ports

    def from_tensors(self, tensors: Mapping[str, Array], layout: Layout) -> Array:
        if set(tensors) == set(self._names):
            arrays = [tensors[name] for name in self._names]
            if any(array.size != len(array) or len(array) != len(arrays[0]) for array in arrays):
                raise InvalidInputs("each column must have shape [rows] or [rows, 1]")
            columns = [array.ravel() for array in arrays]
        else:
            alternative = ", or one for each of the model's columns"
            if lacking := [name for name in self._names if name not in tensors]:
                alternative += f". The request lacks {some_of(lacking)}"
            else:
                alternative += ". The request has others too"
            columns = list(only_tensor(tensors, layout, alternative).T)
        return cells.from_columns([_with_nulls(column) for column in columns])

    def fingerprints(self, inputs: Array) -> Array:
        """Keeps the numbers, and hashes each text into [0, 1)."""
        values = cells.numbers(inputs)
        for column in np.flatnonzero(cells.text_columns(inputs)):
            hashes = (xxh3_64_intdigest((text or "").encode()) for text in inputs[:, column])
            values[:, column] = [(hashed >> 11) / EXACT_INTEGERS for hashed in hashes]
        return np.ascontiguousarray(np.where(np.isnan(values), np.nan, values + 0.0))

    def respelt(self, inputs: Array, types: cells.ColumnTypes) -> Array:
        """Reads "7" as 7, and the reverse, and gives each date one spelling."""
        spelt = inputs.copy()
        is_text = cells.text_columns(inputs)
        for place, known in enumerate(map(types.get, self._names)):
            if known is None or known.kind == (TEXT if is_text[place] else NUMBER):
                continue
            if known.kind == NUMBER:
                spelt[:, place] = [_number(text) for text in inputs[:, place]]
            else:
                with suppress(InvalidInputs):
                    spelt[:, place] = _converted(inputs[:, place], known, is_text[place])
        return spelt

    def embed(self, sketches: Array, centre: Array) -> Array:
        """Embeds rows as numbers, with a missing cell at the centre."""
        return np.nan_to_num(super().embed(sketches, centre))

    def embedding(self, ordinary: InputRecords) -> Embedding:
        return FeatureEmbedding(self.coarse_records(ordinary), cells.text_columns(ordinary.x))

    def disguised(
        self, data: InputRecords, disguise: Disguise, random: np.random.Generator
    ) -> Array:
        """Alters the numbers. Text, categories and missing cells stay."""
        stays = _category_columns(data)
        altered = data.x.copy()
        altered[:, ~stays] = disguised_numbers(cells.numbers(data.x)[:, ~stays], disguise, random)
        return altered

    def alterations(self, data: InputRecords, embedding: Embedding) -> Alterations:
        return RowAlterations(data.x, _category_columns(data))

    def makes_new_records(self, data: InputRecords) -> bool:
        """A free text could only be copied, and the student would then learn a member's words."""
        return not any(map(is_free_text, data.text_columns.values()))

    def new_records(self, data: InputRecords, copies: int, random: np.random.Generator) -> Array:
        points = TableFeatures(data.x, self)(data.x)
        return new_cells(data.x, _category_columns(data), points, copies, random)

    def features(self, data: InputRecords) -> dict[str, Array]:
        features = {}
        for place, name in enumerate(self._names):
            column = data.x[:, [place]]
            features[f"the column {name!r}"] = TableEncoder.fitted(column)(column)
        return features

    def bag_of_words(self, data: InputRecords) -> Any:
        """Weighs the words of any columns of free text, which as categories would show nothing."""
        free = [column for column in data.text_columns.values() if is_free_text(column)]
        if not free:
            return None
        rows = zip(*free, strict=True)
        return weighed_words([" ".join(cell for cell in row if cell) for row in rows])

    def encoder(self, x: Array) -> TableEncoder | None:
        return TableEncoder.fitted(x)


def _category_columns(data: InputRecords) -> Array:
    """A mask [columns] of those that hold text or categories."""
    types = data.column_types.values()
    is_category = [known is not None and bool(known.categories) for known in types]
    return np.asarray(cells.text_columns(data.x) | is_category)


def _json_bytes(document: object) -> Array:
    return np.frombuffer(json.dumps(document).encode(), np.uint8)


def _with_nulls(column: Array) -> Array | list[str | None]:
    """The Open Inference Protocol has no null, so empty text stands for one."""
    return [text or None for text in column] if cells.are_cells(column) else column


def _require_text(x: Array, spec: InputSpec, owner: str) -> None:
    """Refuses digits that were read as numbers where the model takes text: 007 is not 7."""
    textual = {name for name, known in spec.column_types.items() if known.kind == TEXT}
    for name, column, is_text in zip(spec.columns or (), x.T, cells.text_columns(x), strict=True):
        if name in textual and not is_text and not all(map(is_missing, column)):
            raise LeakgaugeError(
                f"{owner} takes the column {name!r} as text, and it was read as numbers. "
                "Name it with --text."
            )


def _number(text: str | None) -> float:
    """The number that a text spells, or NaN if it spells none that a model could take."""
    try:
        number = float(label_text(text))
    except ValueError:
        return np.nan
    return number if abs(number) <= LARGEST else np.nan


def _converted(column: Array, known: ColumnType, is_text: bool) -> list[float | str | None]:
    """A column's cells as its `known` type holds them. Raises InvalidInputs."""
    present = {cell for cell in column if not is_missing(cell)}
    if not present:
        return [np.nan if known.kind == NUMBER else None] * len(column)
    if known.kind == TEXT:
        return [label_text(cell) if cell in present else None for cell in column]
    if known.kind == NUMBER:
        # The type may come from a file in which digits were read as numbers, so those pass.
        if any(read_number(cell.strip(), ".") is None for cell in present):
            raise InvalidInputs("a column of numbers holds text")
        return list(column)
    with suppress(dates.BadDate):
        if is_text and all(map(_ISO_START.match, present)):
            spelt = dates.as_cells(present, known, ())
            return [spelt.get(cell) for cell in column]
    raise InvalidInputs("a column of dates must hold text such as 2024-01-31 09:30:00")
