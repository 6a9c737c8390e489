"""Users' text in a form that a terminal, a page or a spreadsheet shows, and does not obey."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from leakgauge_models.common.storage import replacing

# Controls but for tab and line ends, and the marks that reverse the direction of text.
CONTROLS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_HIDDEN = re.compile(rf"[{CONTROLS}]|\r(?!\n)")


def printable(text: str) -> str:
    """Writes each control character as Python writes it, such as \\x1b."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


# Leading apostrophes are matched too, so that escaping can always be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SPELT_OUT = "'\\"
_NEEDS_SPELLING = re.compile(rf"[{CONTROLS}]|^'+\\")
_SPECIAL = re.compile(rf"[{CONTROLS}\\]")
_ESCAPE = re.compile(r"\\(\\|x[0-9a-f]{2}|u[0-9a-f]{4})")


def as_text(cell: str) -> str:
    """Escapes a cell. A formula gets a leading ', and control characters '\\ and escapes."""
    if _NEEDS_SPELLING.search(cell):
        return _SPELT_OUT + _SPECIAL.sub(lambda found: ascii(found[0])[1:-1], cell)
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`. A cell that it could not have written stays as it is."""
    if cell.startswith(_SPELT_OUT):
        meant = _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), cell[2:])
        return meant if as_text(meant) == cell else cell
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def print_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes rows as CSV, with every text escaped by `as_text`."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    print_csv(buffer, header, rows)
    return buffer.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        print_csv(file, header, rows)
