"""Checks on a batch, made before the model sees it."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.labels import label_text
from leakgauge_models.inputs import cells, dates
from leakgauge_models.inputs.column_types import NUMBER, TEXT, ColumnType
from leakgauge_models.inputs.numerals import read_number
from leakgauge_models.inputs.spec import ModelSpec
from leakgauge_service.refusals import Outcome, Refusal

# Most models compute in float32.
_LARGEST = float(np.finfo(np.float32).max)
_TOO_LARGE = f"inputs hold infinity, or a number beyond ±{_LARGEST:.1e}"
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d.{0,30}$")


def check_inputs(inputs: Array, spec: ModelSpec, max_rows: int) -> None:
    if inputs.shape[1:] != spec.shape:
        wanted = ", ".join(map(str, ("rows", *spec.shape)))
        raise Refusal(Outcome.INVALID, f"inputs must have shape [{wanted}], not {[*inputs.shape]}")
    if len(inputs) > max_rows:
        raise Refusal(Outcome.TOO_LARGE, f"a request may have {max_rows} rows, not {len(inputs)}")
    if cells.are_cells(inputs):
        if (np.abs(cells.numbers(inputs)) > _LARGEST).any():
            raise Refusal(Outcome.INVALID, _TOO_LARGE)
        return
    low, high = inputs.min(), inputs.max()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise Refusal(Outcome.INVALID, "inputs hold NaN or infinity")
    if max(-float(low), float(high)) > _LARGEST:
        raise Refusal(Outcome.INVALID, _TOO_LARGE)
    if spec.is_image and (low < spec.low[0] or high > spec.high[0]):
        raise Refusal(Outcome.INVALID, f"pixels must lie in [{spec.low[0]:g}, {spec.high[0]:g}]")


def as_typed(inputs: Array, types: Sequence[ColumnType | None]) -> Array:
    """Cells in the form of each column's type, so that equal rows are equal for the monitor too."""
    if not any(types):
        return inputs
    typed = inputs.copy()
    for place, (known, is_text) in enumerate(zip(types, cells.text_columns(inputs), strict=True)):
        if known is not None and (known.kind != (TEXT if is_text else NUMBER)):
            typed[:, place] = _converted(inputs[:, place], known, is_text)
    return typed


def _converted(column: Array, known: ColumnType, is_text: bool) -> list[float | str | None]:
    present = {cell for cell in column if cell is not None and cell == cell}
    if not present:
        return [np.nan if known.kind == NUMBER else None] * len(column)
    if known.kind == TEXT:
        return [label_text(cell) if cell in present else None for cell in column]
    if known.kind == NUMBER:
        # The type may come from a file in which digits were read as numbers, so those pass.
        if any(read_number(cell.strip(), ".") is None for cell in present):
            raise Refusal(Outcome.INVALID, "a column of numbers holds text")
        return [*column]
    with suppress(dates.BadDate):
        if is_text and all(map(_ISO_START.match, present)):
            spelt = dates.as_cells(present, known, ())
            return [spelt.get(cell) for cell in column]
    raise Refusal(Outcome.INVALID, "a column of dates must hold text such as 2024-01-31 09:30:00")


def check_labels(labels: Array, spec: ModelSpec, rows: int) -> None:
    if labels.shape != (rows,):
        raise Refusal(Outcome.INVALID, "labels must have shape [rows], one for each input")
    if labels.min() < 0 or labels.max() >= len(spec.classes):
        raise Refusal(Outcome.INVALID, f"labels must lie in [0, {len(spec.classes) - 1}]")
