"""A table as named columns, before any is given a meaning."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import loose, plain
from leakgauge_models.data.schema import TableOptions
from leakgauge_models.inputs import ColumnType

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_CELLS = 100_000_000


class NoHeader(LeakgaugeError):
    """No row names the column by which a header is known."""

    def __init__(self, path: object, header: "HeaderNames", besides: str = "") -> None:
        what, flag = ("text", "--input") if header.of_text else ("label", "--label")
        super().__init__(
            f"{path} has no header with the {what}'s column ({some_of(header.names, 4)}). "
            f"Name it with {flag}. {besides}".strip()
        )


class HeaderNames(NamedTuple):
    """The names by which a header is known."""

    names: Sequence[str]
    of_text: bool = False  # a file of texts may have that one column

    def are_in(self, cells: Sequence[str]) -> bool:
        """Whether a row's filled cells are the header."""
        has_name = not {*map(plain, self.names)}.isdisjoint(map(plain, cells))
        return has_name and (len(cells) > 1 or self.of_text)


@dataclass(frozen=True)
class Sheet:
    source: object  # a file, or what to call a table in memory
    columns: dict[str, Any]  # strings, or a numeric array where the source stores types
    row_numbers: Sequence[int]
    separator: str | None  # None where the source stores types
    # The same rows and columns, as pandas reads them.
    as_pandas: Callable[[TableOptions], "DataFrame"]
    types: Mapping[str, ColumnType] = field(default_factory=dict)

    def find(self, name: str) -> str | None:
        """The column that `name` means, whatever its letter case."""
        if name in self.columns:
            return name
        alike = self._alike.get(loose(name), [])
        alike = [each for each in alike if plain(each) == plain(name)] or alike
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, purpose: str) -> str:
        if (found := self.find(name)) is None:
            raise LeakgaugeError(
                f"{self.source} has no column {name!r} ({purpose}). "
                f"It has {some_of(self.columns, 12)}."
            )
        return found

    def is_written(self, column: str) -> bool:
        """Whether its cells are text that may stand for numbers, as in a CSV file."""
        return bool(self.separator) and not isinstance(self.columns[column], np.ndarray)

    def fault(self, column: str, row: int, problem: str) -> LeakgaugeError:
        place = f"column {some_of([column])}, row {self.row_numbers[row]}"
        return LeakgaugeError(f"{self.source}, {place}: {problem}")

    def first_row(self, column: str, texts: Sequence[str]) -> int:
        """The first row, from 0, that has one of `texts` in `column`."""
        wanted, cells = set(texts), self.columns[column]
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
