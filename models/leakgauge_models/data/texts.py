"""A table's column of free text."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.data.dataset import Dataset
from leakgauge_models.data.schema import INPUT_NAMES, TableOptions, TableSchema
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.inputs.texts import MAX_CHARACTERS


def text_column(
    sheet: Sheet, options: TableOptions, schema: TableSchema, taken: Collection[str | None]
) -> str:
    """The column that --input names, or else the usual one, or the only one not `taken`."""
    if len(schema.columns or ()) > 1:
        raise LeakgaugeError(
            f"--input is for a model whose whole input is one text, and this one takes the "
            f"columns {some_of(schema.columns or ())}. Leave it out."
        )
    if options.person:
        taken = {*taken, sheet.find(options.person)}
    others = [name for name in sheet.columns if name not in taken]
    found = sheet.require(options.input, "--input") if options.input else sheet.find(*INPUT_NAMES)
    if found is None and len(others) != 1:
        raise LeakgaugeError(
            f"Name the text's column in {sheet.source} with --input. "
            f"It has {some_of(sheet.columns, 12)}."
        )
    if found is not None and found in taken:
        raise LeakgaugeError(f"The column {found!r} is the text, so it is no label, id or person.")
    return found or others[0]


def texts_in(sheet: Sheet, column: str) -> list[str]:
    """Its cells as they are written, with "" for a missing one."""
    cells = sheet.columns[column]
    stored = sheet.types.get(column)
    if isinstance(cells, np.ndarray):
        raise LeakgaugeError(f"{sheet.source}: the column {column!r} holds numbers, not text.")
    if stored and stored.dtype == "object":
        _require_strings(sheet, column)
    texts = [cell or "" for cell in cells]
    longest = max(texts, key=len)
    if len(longest) > MAX_CHARACTERS:
        problem = f"a text may have {MAX_CHARACTERS:,} characters. Split it as training did."
        raise sheet.fault(column, texts.index(longest), problem)
    return texts


def _require_strings(sheet: Sheet, column: str) -> None:
    """Refuses a chat's messages, token ids or bytes, whose printed form no model was given."""
    cells = sheet.as_pandas(TableOptions())[column].iloc[list(sheet.places)]
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict | bytes | np.ndarray):
            problem = "this is not text. Give each record as the one string that the model read."
            raise sheet.fault(column, row, problem)


def filled(data: Dataset) -> Array:
    """A mask [N] of the records that are not blank texts."""
    return data.kind.filled(data.x)


def without_blanks(data: Dataset, source: object) -> Dataset:
    """Leaves out blank texts, which are empty rows, and notes how many."""
    kept = filled(data)
    if kept.all():
        return data
    if not kept.any():
        raise LeakgaugeError(f"{source} has only blank texts. Check --input.")
    note = f"{int((~kept).sum()):,} rows have a blank text, and were left out."
    return replace(data.take(kept), notes=(*data.notes, note))
