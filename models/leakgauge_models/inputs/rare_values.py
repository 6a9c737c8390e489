"""The categories and words that only one or two persons have, which a model can give away."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
from itertools import cycle, islice

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import dates
from leakgauge_models.inputs.cells import is_text_input
from leakgauge_models.inputs.column_types import TEXT
from leakgauge_models.inputs.protocols import InputRecords
from leakgauge_models.inputs.words import is_free_text, words_of

FEWEST_PERSONS = 3  # a value that fewer have is rare
POOLED = "(rare)"  # stands for every rare value of a column
_TOKEN = re.compile(r"\w+")  # as most vectorisers split a text
_SHORTEST_MADE_UP = 4


def named_values(data: InputRecords) -> dict[str, Array]:
    """The cells [N] of each column of categories or text. Dates are neither."""
    columns = {}
    for name, column in data.text_columns.items():
        known = data.column_types[name]
        filled = {cell for cell in column if cell}
        if filled and (known is None or known.kind == TEXT) and not dates.are_iso_dates(filled):
            columns[name] = column
    return columns


def is_read_by_words(data: InputRecords, name: str) -> bool:
    """Whether a column is surely text, of which a model learns words and not whole cells."""
    return is_text_input(data.columns) or is_free_text(data.text_columns[name])


def rare_cells(column: Array, persons: Array | None, fewest: int = FEWEST_PERSONS) -> set[str]:
    """The cells that fewer than `fewest` persons have."""
    return _rare(column, persons, fewest, lambda cell: [cell])


def rare_words(column: Array, persons: Array | None, fewest: int = FEWEST_PERSONS) -> set[str]:
    """The words that fewer than `fewest` persons have, without letter case and accents."""
    return _rare(column, persons, fewest, lambda cell: map(_folded, _TOKEN.findall(cell)))


def with_cells(data: InputRecords, name: str, column: Iterable[str | None]) -> Array:
    """The records' `x`, with other cells in one column."""
    x = data.x.copy()
    x[:, list(data.column_types).index(name)] = list(column)
    return x


def pooled(data: InputRecords, persons: Array | None, names: Collection[str]) -> Array:
    """The records' `x`, with POOLED for each rare cell of these columns.

    A cell that stays is one that several persons have, so its words are not rare either.
    """
    x = data.x.copy()
    for place, name in enumerate(data.column_types):
        if name in names and name in data.text_columns:
            rare = rare_cells(x[:, place], persons)
            x[:, place] = [POOLED if cell in rare else cell for cell in x[:, place]]
    return x


def without_lone_values(
    data: InputRecords, persons: Array | None, name: str, letters: str
) -> Array:
    """A column [N], in which words made up of `letters` replace what only one person has."""
    column = data.text_columns[name]
    words = rare_words(column, persons, fewest=2)
    whole = set() if is_read_by_words(data, name) else rare_cells(column, persons, fewest=2)
    replace_word = partial(_made_up_if_among, words, letters)
    altered = column.copy()
    for row, cell in enumerate(column):
        if not cell:
            continue
        altered[row] = _TOKEN.sub(replace_word, cell)
        if cell in whole and altered[row] == cell:
            # It is a new category to an encoder, and has the same known words to a vectoriser.
            altered[row] = f"{cell} {letters}"
    return altered


def _made_up_if_among(words: set[str], letters: str, token: re.Match[str]) -> str:
    """A word keeps its length, since a model may count a text's characters."""
    if _folded(token[0]) not in words:
        return token[0]
    return "".join(islice(cycle(letters), max(_SHORTEST_MADE_UP, len(token[0]))))


@lru_cache(maxsize=2**16)
def _folded(token: str) -> str:
    return " ".join(words_of(token))


def _rare(
    column: Array, persons: Array | None, fewest: int, values_of: Callable[[str], Iterable[str]]
) -> set[str]:
    owners = np.arange(len(column)) if persons is None else persons
    held = {
        (owner, value)
        for owner, cell in zip(owners.tolist(), column, strict=True)
        if cell
        for value in values_of(cell)
    }
    counts = Counter(value for _, value in held)
    return {value for value, count in counts.items() if count < fewest}
