"""How a table's header is told from a title above it, and from a record."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import all_whole, label_text, plain
from leakgauge_models.data.columns import MISSING_MARKS
from leakgauge_models.inputs import numerals

_ADD_A_HEADER = "Add a first row that names the columns"
_SAMPLE_ROWS = 1000


class HeaderNames(NamedTuple):
    """The names by which a header is known."""

    names: Sequence[str]
    for_texts: bool = False  # a file of texts may have that one column

    def has(self, cell: str) -> bool:
        return plain(cell) in map(plain, self.names)

    def are_in(self, cells: Sequence[str]) -> bool:
        """Whether a row's filled cells are the header."""
        return any(map(self.has, cells)) and (len(cells) > 1 or self.for_texts)

    @property
    def flag(self) -> str:
        return "--input" if self.for_texts else "--label"

    @property
    def column(self) -> str:
        return "the text's column" if self.for_texts else "the label's column"


class NoHeader(LeakgaugeError):
    """No row names the column by which a header is known."""

    @classmethod
    def since_none_has(
        cls, header: HeaderNames, source: object, first_row: Sequence[str] = ()
    ) -> "NoHeader":
        """The refusal. `first_row` has filled cells, which are quoted only if they seem names."""
        if any(map(_is_number, first_row)) and not _count_columns(first_row):
            return cls(
                f"{source} seems to have no header: its first row has numbers, as a record does. "
                f"{_ADD_A_HEADER}. If it has one, name {header.column} with {header.flag}."
            )
        found = f" The first row has {some_of(first_row, 12)}." if first_row else ""
        return cls(
            f"{source} has no header with {header.column} ({some_of(header.names, 4)}). "
            f"Name it with {header.flag}.{found} If the file has no header at all, add one."
        )


def require_no_record(
    source: object,
    row_number: int,
    header: HeaderNames,
    columns: Sequence[tuple[str, Sequence[object]]],
    row_above: Mapping[str, str],
) -> None:
    """Refuses a header that is a record, one of whose values happens to be the label's name.

    `row_above` has the cells of the last filled row over the header, by the name under each.
    """
    names = [name for name, _ in columns]
    labels = [(name, cells) for name, cells in columns if header.has(name)]
    if not any(_is_like_a_value(*column) for column in labels):
        return
    if _count_columns(names) or any(_is_word_over_numbers(*column) for column in columns):
        return
    # One such cell may be a name, as y is over a column of y and n. But no title has a label.
    follows_a_record = any(row_above.get(name) in _sample(cells) - {""} for name, cells in labels)
    if not follows_a_record and sum(_is_like_a_value(*column) for column in columns) < 2:
        return
    raise NoHeader(
        f"{source} has no header: row {row_number}, which has the name of {header.column}, is a "
        f"record like those below it. {_ADD_A_HEADER}, and give that name with {header.flag}."
    )


def _is_number(cell: str) -> bool:
    return bool(numerals.decimal_marks([cell.strip()]))


def _sample(cells: Sequence[object]) -> set[str]:
    return {str(cell).strip() for cell in cells[:_SAMPLE_ROWS]}


def _is_like_a_value(name: str, cells: Sequence[object]) -> bool:
    return _is_number(name) or name in _sample(cells)


def _is_word_over_numbers(name: str, cells: Sequence[object]) -> bool:
    if _is_like_a_value(name, cells) or plain(name) in MISSING_MARKS:
        return False
    filled = {cell for cell in _sample(cells) if plain(cell) not in MISSING_MARKS}
    return bool(filled) and bool(numerals.decimal_marks(filled))


def _count_columns(names: Sequence[str]) -> bool:
    """Whether the numbers among these names count the columns, as pandas' own and years do."""
    written = [name.strip() for name in names if _is_number(name)]
    if not written or not all_whole(written):
        return False
    numbers = [int(label_text(name)) for name in written]
    are_rising = len(numbers) > 1 and numbers == sorted(set(numbers))
    return are_rising or sorted(numbers) == list(range(len(numbers)))
