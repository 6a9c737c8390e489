"""Whose each record is. An audit counts persons where it knows them, and records otherwise."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, label_text, plain, rng_for, some_of
from leakgauge_models.common.spelling import has_leading_zero
from leakgauge_models.data.arrays import holds_arrays, named_array
from leakgauge_models.data.sheets import Sheet

_NOBODY = {"", "nan", "na", "n/a", "#n/a", "null", "none"}


@dataclass(frozen=True)
class Units:
    """The persons or records that an audit counts, in an order that shows no membership."""

    of_record: Array  # [N]: each record's unit, from 0
    member: Array  # [units]
    are_persons: bool

    @classmethod
    def of(cls, persons: Array | None, member: Array) -> "Units":
        if persons is None:
            return cls(np.arange(len(member)), member, False)
        _, first, unit = np.unique(persons, return_index=True, return_inverse=True)
        return cls(unit, member[first], True)

    @property
    def noun(self) -> str:
        return "persons" if self.are_persons else "records"

    def mean(self, values: Array) -> Array:
        """Gives each unit's mean of its records' values [N], or NaN where all of them are NaN."""
        known = ~np.isnan(values)
        sums = np.bincount(self.of_record, np.where(known, values, 0))
        counts = np.bincount(self.of_record, known)
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))

    def highest(self, counts: Array) -> Array:
        """Gives each unit's highest of its records' counts [N]."""
        highest = np.zeros(len(self.member), int)
        np.maximum.at(highest, self.of_record, counts)
        return highest


def read_persons(source: Path | str | Sheet, column: str, count: int) -> list[str]:
    """Reads each record's person as it is written, from a table's column or an .npz file's array.

    A person who is written in two ways, such as 7 and 7.0, gets the first of them throughout.
    """
    if isinstance(source, Sheet):
        column = source.require(column, "--person")
        cells = source.columns[column]
    elif holds_arrays(path := Path(source).expanduser()):
        cells = named_array(path, column, "--person", count)
    else:
        raise LeakgaugeError("--person names a table's column, or an array of an .npz file.")
    names = [_as_written(cell) for cell in cells]
    if nobody := [name for name in dict.fromkeys(names) if name.lower() in _NOBODY]:
        if isinstance(source, Sheet):
            raise source.fault(column, names.index(nobody[0]), "the person is missing.")
        raise LeakgaugeError(f"{source}: {column} is missing in row {names.index(nobody[0])}.")
    return _spelt_alike(names)


def identities(names: Array) -> Array:
    """Spells the persons [N] so that they match between files, where 007 may have become 7."""
    return np.array([label_text(name) for name in names.tolist()])


def person_keys(sheet: Sheet, column: str) -> list[str | None]:
    """Gives each row's person in a form that every spelling shares, or None for nobody."""
    cells = sheet.columns[sheet.require(column, "--person")]
    keys = (plain(label_text(_as_written(cell))) for cell in cells)
    return [None if key in _NOBODY else key for key in keys]


def _as_written(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bytes):
        cell = cell.decode()
    return cell.strip() if isinstance(cell, str) else label_text(cell)


def _spelt_alike(names: list[str]) -> list[str]:
    """Gives each person of one file one spelling. Refuses ids that may well be two persons."""
    first_spellings: dict[str, str] = {}
    spellings = {}
    for name in dict.fromkeys(names):
        first = spellings[name] = first_spellings.setdefault(label_text(name), name)
        if first != name and (has_leading_zero(first) or has_leading_zero(name)):
            raise LeakgaugeError(
                f"The persons {some_of([first, name])} are the same number, but for leading zeros. "
                "Spell them alike if they are one person. If they are two, add a letter to one."
            )
    return [spellings[name] for name in names]


def numbered(names: Array, seed: int) -> Array:
    """Numbers the persons [N] at random, however their names are spelt."""
    distinct, first, person = np.unique(identities(names), return_index=True, return_inverse=True)
    spellings: dict[str, str] = {}
    for name in distinct.tolist():
        if (other := spellings.setdefault(plain(name), name)) != name:
            raise LeakgaugeError(
                f"The persons {some_of([other, name])} differ only in letter case or spacing. "
                "Spell them alike if they are one person, and otherwise if they are two."
            )
    lots = rng_for(seed, "audit", "persons").permutation(len(distinct))
    # Lots go by order of first appearance, which another spelling would not change.
    appearance = np.argsort(np.argsort(first))
    return np.asarray(lots[appearance][person])
