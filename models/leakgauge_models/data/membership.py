"""The truth: who was in the training set. Only the owner's side and evaluation import this."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.common.escaping import from_text, write_csv
from leakgauge_models.data.compressed import opener
from leakgauge_models.data.decoding import decoded
from leakgauge_models.inputs.numerals import read_number

_HEADER_WITHIN_LINES = 50
_WORDS = {"1": True, "yes": True, "y": True, "0": False, "no": False, "n": False}


def write_membership(path: Path, ids: Array, member: Array) -> None:
    write_csv(path, ["id", "member"], zip(ids.tolist(), member.astype(int).tolist(), strict=True))


def read_membership(path: Path, encoding: str | None = None) -> dict[str, bool]:
    """Each id's membership. `encoding` is for a file with no byte-order mark."""
    truth: dict[str, bool] = {}
    for line, record, cell in _read(path, encoding):
        if not record:
            raise LeakgaugeError(f"{path}, line {line}: the id is empty.")
        member = _meaning(cell)
        if member is None:
            raise LeakgaugeError(
                f"{path}, line {line}: member is {some_of([cell])} for id {some_of([record])}. "
                "Write 1 or 0."
            )
        if record in truth:
            raise LeakgaugeError(f"{path}, line {line}: the id {some_of([record])} is repeated.")
        truth[record] = member
    if not truth:
        raise LeakgaugeError(f"{path} has a header and no records.")
    return truth


def members_among(ids: Array, truth: Mapping[str, bool], source: object) -> Array:
    """Marks the members among `ids`. An id that the truth lacks is an error."""
    names = ids.tolist()
    if missing := [name for name in names if name not in truth]:
        raise LeakgaugeError(
            f"{source} has no row for the ids {some_of(missing)}. "
            "Give the membership file made for these candidates."
        )
    return np.array([truth[name] for name in names], dtype=bool)


def _meaning(cell: str) -> bool | None:
    """Reads 1 or 0, however a spreadsheet has spelt it. None for anything else."""
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    numbers = {read_number(cell, decimal) for decimal in ".,"} & {0, 1}
    return 1 in numbers if numbers else None


def _read(path: Path, encoding: str | None) -> list[tuple[int, str, str]]:
    try:
        with decoded(opener(path)(), path, encoding) as text:
            return list(_cells(text, path))
    except csv.Error as error:
        raise LeakgaugeError(f"{path} is not valid CSV: {error}.") from None
    except OSError as error:
        raise LeakgaugeError(f"Cannot read {path}: {error.strerror}.") from None


def _cells(text: TextIO, path: Path) -> Iterator[tuple[int, str, str]]:
    """(line number, id, member) for each filled row below the header."""
    header_line, separator, header = _find_header(text, path)
    columns = header.index("id"), header.index("member")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        line = header_line + reader.line_num
        if any(cells[len(header) :]):
            raise LeakgaugeError(f"{path}, line {line}: more cells than the header has.")
        record, member = (cells[column] if column < len(cells) else "" for column in columns)
        yield line, from_text(record), member


def _find_header(text: TextIO, path: Path) -> tuple[int, str, list[str]]:
    """Finds the first line that names both columns. Gives its number, separator and names."""
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = text.readline()
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if {"id", "member"} <= set(names):
                if names.count("id") + names.count("member") > 2:
                    raise LeakgaugeError(f"{path}, line {number}: two columns share a name.")
                return number, separator, names
    raise LeakgaugeError(f"{path} has no header with the columns 'id' and 'member'.")
