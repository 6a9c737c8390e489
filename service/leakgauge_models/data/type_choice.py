"""Each column's type: the file's, unless the model knows better."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from leakgauge_models.common.spelling import label_text, plain
from leakgauge_models.data.table_options import TableSchema
from leakgauge_models.inputs.column_types import ColumnType

CellsOf = Callable[[int], Iterable[Any]]


def model_types(
    schema: TableSchema,
    names: Sequence[str],
    stored: Sequence[ColumnType | None],
    cells_of: CellsOf | None,
) -> list[ColumnType | None]:
    """What the model knows of each column."""
    # `stored` has the file's own types, and `cells_of` gives a column's cells by its number.
    types = [schema.types.get(name) for name in names]
    if schema.unnamed_categories:
        places = _categorical_places(schema, names, stored, cells_of)
        for place, known in zip(places, schema.unnamed_categories, strict=False):
            types[place] = known
    return types


def choose_type(stored: ColumnType | None, known: ColumnType | None) -> ColumnType | None:
    """Chooses between the file's type and the model's."""
    if stored is None or known is None:
        return stored or known
    if stored.categories is None or stored.kind != known.kind:
        return known
    # Other steps of a Pipeline may rely on a category, which an encoder does not remember.
    return stored if known.categories is None else known.changed(ordered=stored.ordered)


def _categorical_places(
    schema: TableSchema,
    names: Sequence[str],
    stored: Sequence[ColumnType | None],
    cells_of: CellsOf | None,
) -> list[int]:
    from scipy.optimize import linear_sum_assignment

    lists = schema.unnamed_categories
    in_file = [n for n, each in enumerate(stored) if each and each.categories is not None]
    named = [n for n, name in enumerate(names) if name in schema.categorical]
    if len(in_file) == len(lists):
        return in_file
    if cells_of is None:
        return named if len(named) == len(lists) else []
    levels = [_spellings(each.categories or ()) for each in lists]
    likeness = np.zeros((len(names), len(lists)))
    for place in range(len(names)):
        seen = _spellings(cells_of(place))
        likeness[place] = [len(seen & each) / max(1, len(seen | each)) for each in levels]
    likeness[named] += 0.01 + likeness[named]
    return sorted(linear_sum_assignment(likeness, maximize=True)[0].tolist())


def _spellings(cells: Iterable[Any]) -> set[str]:
    return {plain(label_text(cell)) for cell in set(cells) if cell is not None and cell == cell}
