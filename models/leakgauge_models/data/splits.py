"""A table's split column, which says of each row whether the model was trained on it.

A row on the wrong side hides leakage. So only words with one usual meaning are understood, and the
user must state the meaning of any other value.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from leakgauge_models.common import LeakgaugeError, label_text, plain, some_of
from leakgauge_models.data.sheets import Sheet

Meaning = Literal["train", "validation", "test", "skip"]

# "development" and "eval" are not here: each names the training or the test rows in some fields,
# and the validation rows in others.
_HOLDOUT_WORDS = ("holdout", "heldout")
_USUAL_WORDS: dict[Meaning, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validate", "validation", "dev"),
    "test": ("test", "testing", *_HOLDOUT_WORDS),
}
_SEPARATORS = re.compile(r"[\s_.\-\u2010-\u2015]+")
_ENDING = re.compile(r"(dataset|set|data|split)$")
_BLANK = "blank"  # how the user names an empty cell
_MOST_NAMED = 12
_FORM = "COLUMN:VALUE=MEANING,VALUE=MEANING"
_MEANINGS = (
    "A meaning is train (the model was trained on these rows), test (it never saw them), "
    "validation (only early stopping or tuning saw them) or skip (leave them out)."
)


@dataclass(frozen=True)
class Split:
    """The value of --split: a column, and the meanings that the user states for its values."""

    column: str
    stated: Mapping[str, Meaning]  # by each value's key

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads COLUMN, or a text such as "fold:1,2,3=train,0=test"."""
        if not isinstance(text, str) or not text.strip():
            raise LeakgaugeError(f"--split is a column's name, or has the form {_FORM}.")
        column, colon, _ = text.partition("=")[0].rpartition(":")
        if "=" not in text or not colon:
            return cls(text.strip(), {})
        return cls(column.strip(), _statements(text[len(column) + 1 :]))

    def column_in(self, sheet: Sheet) -> str:
        """Finds the column, or refuses the table."""
        purpose = "--split"
        if not self.stated and set(self.column) & set(":="):
            purpose = f"--split, which states meanings as {_FORM}"
        return sheet.require(self.column, purpose)

    def keys_in(self, sheet: Sheet) -> list[str]:
        """Gives each row's value, in the spelling by which values are compared."""
        cells = sheet.columns[self.column_in(sheet)]
        if isinstance(cells, np.ndarray):
            cells = [None if np.isnan(number) else number for number in cells.tolist()]
        keys = {cell: _key(cell) for cell in set(cells)}
        return [keys[cell] for cell in cells]

    def meaning_of(self, key: str) -> Meaning | None:
        """Gives the stated meaning of a value, or else its usual one, or None."""
        return self.stated.get(key) or usual_meaning(key)

    def stating(self, keys: Sequence[str], meaning: str) -> str:
        """Writes the flag as it would be with one more statement, for a message."""
        meanings = {**self.stated, **dict.fromkeys(keys, meaning)}
        statements = ",".join(f"{key}={meant}" for key, meant in meanings.items())
        return f'--split "{self.column}:{statements}"'

    def require_clear(self, sheet: Sheet) -> None:
        """Refuses a table with a value whose meaning would have to be guessed."""
        keys = self.keys_in(sheet)
        distinct = list(dict.fromkeys(keys))
        unknown = [key for key in distinct if self.meaning_of(key) is None]
        if len(unknown) > _MOST_NAMED:
            raise LeakgaugeError(
                f"{self.place_in(sheet)} has {len(distinct):,} different values, such as "
                f"{some_of(unknown)}. Give --split the column that says which rows were trained "
                f"on, or state what each value means, as {_FORM}. {_MEANINGS}"
            )
        if unknown:
            raise self._unclear(sheet, unknown, "and leakgauge does not guess what that means")

        # Of two sets that were both kept from training, one has usually served for tuning.
        tests = [key for key in distinct if key not in self.stated and usual_meaning(key) == "test"]
        holdouts = [key for key in tests if _word(key) in _HOLDOUT_WORDS]
        if holdouts and holdouts != tests:
            raise self._unclear(sheet, tests, "and one of these may have been used for tuning")

    def require_stated_values(self, sheet: Sheet) -> None:
        """Refuses a statement that applies to no row, since it was meant for some."""
        keys = dict.fromkeys(self.keys_in(sheet))
        if absent := [key for key in self.stated if key not in keys]:
            raise LeakgaugeError(
                f"--split states a meaning for {some_of(absent)}, which no row has. "
                f"{self.place_in(sheet)} has {some_of(keys, _MOST_NAMED)}."
            )

    def place_in(self, sheet: Sheet) -> str:
        """Names the column and its table, at the start of a message."""
        return f"In {sheet.source}, the column {self.column_in(sheet)!r}"

    def _unclear(self, sheet: Sheet, unclear: Sequence[str], reason: str) -> LeakgaugeError:
        keys = self.keys_in(sheet)
        counts = Counter(keys)
        stored = sheet.values(self.column_in(sheet))
        found, names = [], []
        for key in unclear:
            row = keys.index(key)
            name = _as_shown(stored[row], key)
            names.append(name)
            value = "a blank cell" if key == _BLANK else some_of([name])
            if counts[key] == 1:
                found.append(f"{value} ({sheet.row_noun} {sheet.row_numbers[row]})")
            else:
                found.append(f"{value} ({counts[key]:,} rows)")
        return LeakgaugeError(
            f"{self.place_in(sheet)} has {', '.join(found)}, {reason}. "
            f"Say so with {self.stating(names, 'MEANING')}. {_MEANINGS}"
        )


def usual_meaning(value: str) -> Meaning | None:
    """Gives what a word such as "Training" or "hold-out set" means, or None if that is unclear."""
    word = _word(value)
    for meaning, words in _USUAL_WORDS.items():
        if word in words:
            return meaning
    return None


def _word(value: str) -> str:
    return _ENDING.sub("", _SEPARATORS.sub("", plain(value)))


def _key(cell: object) -> str:
    """Spells a value so that 1, 1.0 and True are one, as are "Train" and " train"."""
    if cell is None:
        return _BLANK
    return plain(label_text(cell)) or _BLANK


def _as_shown(stored: object, key: str) -> str:
    """Spells a truth value as its table does, and not as the 0 or 1 that is its key."""
    written = plain(str(stored))
    return written if written in ("true", "false") else key


def _statements(text: str) -> dict[str, Meaning]:
    """Reads "1,2=train,0=test". A value with no meaning of its own takes the next one."""
    stated: dict[str, Meaning] = {}
    waiting = []
    for part in filter(str.strip, text.split(",")):
        value, equals, word = part.rpartition("=")
        if not equals:
            waiting.append(part)
            continue
        meaning = "skip" if plain(word) == "skip" else usual_meaning(word)
        if meaning is None:
            raise LeakgaugeError(
                f"In --split, {some_of([word.strip()])} is no meaning. Write {_FORM}, with the "
                f"column's own value before each =. {_MEANINGS}"
            )
        for key in map(_key, [*waiting, value]):
            if stated.setdefault(key, meaning) != meaning:
                raise LeakgaugeError(f"--split gives {some_of([key])} two meanings. Keep one.")
        waiting = []
    if waiting:
        raise LeakgaugeError(f"--split gives {some_of(waiting)} no meaning. Write {_FORM}.")
    return stated
