"""How a CatBoost model's training spelt its categories.

CatBoost keeps only a hash of each category's text, and takes any other text for a new category
without a word. A file seldom has the very text of training: the owner's code filled in the blanks,
or read 007 as a number, or made "7.0" of 7. So each column is tried in several spellings, to find
the one that the model knows.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from leakgauge_models.common import Array, label_text, plain
from leakgauge_models.data.columns import MISSING_MARKS
from leakgauge_models.inputs.column_types import is_missing
from leakgauge_models.inputs.rare_values import POOLED

UNSEEN = "(a category that no model has met)"
# Gives a mask [rows] of the records, by their row numbers, for which the model knows these texts.
Knows = Callable[[Array, Sequence[str]], Array]
_MOST_ROWS = 200  # on which a spelling is tried
_ROWS_A_VALUE = 4  # since the model may use a category only together with other cells
_LONGEST_CODE = 12
_MARKS = {*MISSING_MARKS, "?"}
_FILLER_WORDS = ("missing", "unknown", "none", "null", "na", "n/a", "nan", "unk", "empty", "other")
# What owners put in a blank cell, since CatBoost refuses NaN as a category. The likeliest is first.
_FILLERS = (
    *("nan", "", "NaN", "<NA>", "#N/A", "?", "-", " ", "_", "__missing__", "missing_value"),
    *(case(word) for word in _FILLER_WORDS for case in (str.lower, str.capitalize, str.upper)),
    *(f"{code}{end}" for code in (-1, -999, -9999, -99, 999, 9999, 0) for end in ("", ".0")),
)


def _as_float(text: str) -> str:
    with suppress(ValueError):
        return str(float(text))
    return text


def _as_truth(text: str) -> str:
    return {"1": "True", "0": "False"}.get(label_text(text), text)


def _padded(width: int, text: str) -> str:
    digits = label_text(text)
    return digits.zfill(width) if digits.isdigit() else text


_RULES: dict[str, Callable[[str], str]] = {
    "as written": str,
    "stripped": str.strip,
    "integer": label_text,
    "float": _as_float,
    "truth": _as_truth,
    "lower-case truth": lambda text: _as_truth(text).lower(),
    "lower case": lambda text: text.strip().lower(),
    "upper case": lambda text: text.strip().upper(),
    "capitalised": lambda text: text.strip().capitalize(),
    "title case": lambda text: text.strip().title(),
    "after a space": lambda text: f" {text.strip()}",  # as pandas reads "a, b"
    **{f"{width} digits": partial(_padded, width) for width in range(2, _LONGEST_CODE + 1)},
}


class Spelling(NamedTuple):
    """Turns one column's cells into the texts that training gave the model."""

    rule: str = "as written"
    filler: str = _FILLERS[0]  # for a missing cell
    marks: tuple[str, ...] = ()  # texts such as "NA" that training took for missing cells

    def texts(self, column: Iterable[Any]) -> list[str]:
        written = _written(column)
        spelt = {text: self._spelt(text) for text in set(written)}
        return [spelt[text] for text in written]

    def _spelt(self, text: str | None) -> str:
        if text is None or text in self.marks:
            return self.filler
        return text if text == POOLED else _RULES[self.rule](text)


def read_spellings(text: str) -> dict[int, Spelling]:
    """Reads spellings by their columns' places, from JSON. A damaged text has none."""
    try:
        spellings = TypeAdapter(dict[int, Spelling]).validate_json(text)
    except ValidationError:
        return {}
    return {place: spelling for place, spelling in spellings.items() if spelling.rule in _RULES}


def learned_spelling(column: Array, knows: Knows) -> Spelling:
    """Finds the spelling in which the model knows a column's cells."""
    written = _written(column)
    rows = _rows_for_each_value(written)
    filled = np.array([row for row in rows if not _is_blank(written[row])], int)
    spelling = Spelling(_best_rule(filled, [str(written[row]) for row in filled], knows))
    # A text that the file has for itself is known to the model whether or not it filled blanks.
    taken = set(spelling.texts(text for text in set(written) if text is not None))
    blank = np.array([row for row in rows if _is_blank(written[row])], int)
    # Callers may send a missing cell where these records have none, so other rows stand in.
    tried = blank if len(blank) else rows[:_ROWS_A_VALUE]
    fillers = [filler for filler in dict.fromkeys(_FILLERS) if filler not in taken]
    is_known = _known_for_any(tried, fillers, knows)
    if not is_known.any():
        return spelling._replace(filler=next(iter(fillers), UNSEEN))
    marks = sorted({text for text in written if text is not None and _is_blank(text)})
    are_categories = _known_for_any(tried, spelling.texts(marks), knows)
    unknown = [mark for mark, known in zip(marks, are_categories, strict=True) if not known]
    return Spelling(spelling.rule, fillers[int(is_known.argmax())], tuple(unknown))


def possible_texts(column: Array) -> set[str]:
    """Gives every text that `learned_spelling` may ask the model about."""
    written = _written(column)
    tried = {written[row] for row in _rows_for_each_value(written)}
    return {*_FILLERS}.union(*(Spelling(rule).texts(tried) for rule in _RULES))


def _is_blank(text: str | None) -> bool:
    """Whether a cell is missing, or has a text that training may have read as missing."""
    return text is None or plain(text) in _MARKS


def _written(column: Iterable[Any]) -> list[str | None]:
    """Spells numbers as CatBoost does, where they are whole."""
    return [None if is_missing(cell) else _as_text(cell) for cell in column]


def _as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else label_text(cell)


def _rows_for_each_value(written: Sequence[str | None]) -> Array:
    """Chooses a few rows for each value, starting with blanks and the commonest values."""
    rows_of: dict[str | None, list[int]] = {}
    for row, text in enumerate(written):
        rows_of.setdefault(text, []).append(row)
    values = sorted(rows_of, key=lambda text: (not _is_blank(text), -len(rows_of[text]), str(text)))
    rows = [row for value in values[:_MOST_ROWS] for row in rows_of[value][:_ROWS_A_VALUE]]
    return np.array(rows[:_MOST_ROWS], int)


def _best_rule(rows: Array, texts: Sequence[str], knows: Knows) -> str:
    """Finds the rule that makes most cells known, and changes none that is known as written."""
    best, most = Spelling().rule, 0
    is_known = knows(rows, texts)
    for rule in _RULES:
        spelt = np.array(Spelling(rule).texts(texts), object)
        is_changed = spelt != np.array(texts, object)
        if not is_changed.any() or is_known[is_changed].any():
            continue
        count = knows(rows[is_changed], list(spelt[is_changed])).sum()
        if count > most:
            best, most = rule, count
    return best


def _known_for_any(rows: Array, texts: Sequence[str], knows: Knows) -> Array:
    """A mask [texts] of those that the model knows in at least one of the rows."""
    repeated = [text for text in texts for _ in rows]
    known = knows(np.tile(rows, len(texts)), repeated)
    return np.asarray(known.reshape(len(texts), len(rows)).any(axis=1))
