"""A table as named columns, before any is given a meaning."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import loose, plain
from leakgauge_models.data.schema import TableOptions
from leakgauge_models.inputs import ColumnType

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_CELLS = 100_000_000


@dataclass(frozen=True)
class Sheet:
    """The columns of a CSV file, a workbook, a typed file or a DataFrame, in one form."""

    source: object  # a file, or what to call a table in memory
    columns: dict[str, Any]  # strings, or a numeric array where the source stores types
    row_numbers: Sequence[int]
    separator: str | None  # None where the source stores types
    # The same columns and all of the source's rows, as pandas reads them.
    as_pandas: Callable[[TableOptions], "DataFrame"]
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    mixed: frozenset[str] = frozenset()  # columns in which the source stores numbers and text
    taken: Sequence[int] | None = None  # the source's rows that it has, where that is not all
    # Gives a column's lists and objects, for all of the source's rows, where the source stores any.
    stored_values: Callable[[str], Sequence[Any]] | None = None
    row_noun: str = "row"  # what `row_numbers` count
    part: str | None = None  # what to call its rows, where a split column has divided the source

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def places(self) -> Sequence[int]:
        """Each row's place among all of the source's rows, from 0."""
        return range(len(self)) if self.taken is None else self.taken

    def take(self, rows: Sequence[int]) -> "Sheet":
        """Some of the rows, which keep their numbers and places."""

        def part(cells: Any) -> Any:
            if isinstance(cells, np.ndarray):
                return cells[np.asarray(rows)]
            return [cells[row] for row in rows]

        columns = {name: part(cells) for name, cells in self.columns.items()}
        numbers = part(self.row_numbers)
        places = part(self.places)
        return replace(self, columns=columns, row_numbers=numbers, taken=places)

    def without(self, column: str) -> "Sheet":
        """The same rows, with one column fewer."""
        columns = {name: cells for name, cells in self.columns.items() if name != column}
        return replace(self, columns=columns)

    def followed_by(self, other: "Sheet") -> "Sheet":
        """These rows, and then those of another part of the same source."""

        def joined(first: Any, second: Any) -> Any:
            if isinstance(first, np.ndarray):
                return np.concatenate([first, second])
            return [*first, *second]

        columns = {name: joined(cells, other.columns[name]) for name, cells in self.columns.items()}
        numbers = joined(self.row_numbers, other.row_numbers)
        places = joined(self.places, other.places)
        return replace(self, columns=columns, row_numbers=numbers, taken=places, part=None)

    def find(self, name: str) -> str | None:
        """The column that `name` means, whatever its letter case."""
        if name in self.columns:
            return name
        alike = self._alike.get(loose(name), [])
        alike = [column for column in alike if plain(column) == plain(name)] or alike
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, purpose: str) -> str:
        """As `find`, but refuses a missing column, and says for which `purpose` it is needed."""
        found = self.find(name)
        if found is None:
            raise LeakgaugeError(
                f"{self.source} has no column {name!r} ({purpose}). "
                f"It has {some_of(self.columns, 12)}."
            )
        return found

    def values(self, column: str) -> list[Any]:
        """A column's cells as the source stores them, and not as the text that spells them."""
        if self.stored_values is None:
            return list(self.columns[column])
        stored = self.stored_values(column)
        return [stored[place] for place in self.places]

    def may_spell_numbers(self, column: str) -> bool:
        """Whether its cells are text that may stand for numbers, as in a CSV file."""
        if column in self.mixed:
            return True
        return bool(self.separator) and not isinstance(self.columns[column], np.ndarray)

    def fault(self, column: str, row: int, problem: str) -> LeakgaugeError:
        """The refusal of one cell. `row` counts from 0, and the message has the file's number."""
        place = f"column {some_of([column])}, {self.row_noun} {self.row_numbers[row]}"
        return LeakgaugeError(f"{self.source}, {place}: {problem}")

    def first_row(self, column: str, texts: Sequence[str]) -> int:
        """The first row, from 0, that has one of `texts` in `column`."""
        wanted = set(texts)
        cells = self.columns[column]
        return next(row for row, cell in enumerate(cells) if str(cell).strip() in wanted)

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.columns:
            names[loose(name)].append(name)
        return names


def by_name(source: object, named: Sequence[tuple[str, Any]], rows: int) -> dict[str, Any]:
    """Columns by name. Refuses a table with no row, or with a name twice."""
    if not rows:
        raise LeakgaugeError(f"{source} has no records.")
    columns: dict[str, Any] = {}
    for name, cells in named:
        if name in columns:
            raise LeakgaugeError(f"{source} has two columns named {some_of([name])}.")
        columns[name] = cells
    return columns


def require_size(cells: int, source: object) -> None:
    if cells > MAX_CELLS:
        raise LeakgaugeError(f"{source} has more than the limit of {MAX_CELLS:,} cells.")
