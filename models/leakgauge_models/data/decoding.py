"""A user's file as text."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from leakgauge_models.common import LeakgaugeError

_WITH_A_MARK = ("utf-8-sig", "utf-16", "utf-32")


def known_encoding(name: str) -> str:
    """Gives `name` back if Python has a text encoding of that name, or raises ValueError."""
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("give the name of a text encoding, such as windows-1252") from None
    return name


@contextmanager
def decoded(file: BinaryIO, path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Reads `file` as its byte-order mark says, or else in `encoding`, or else as UTF-8.

    Line ends stay as they are, since a model reads those inside a text. The file is closed after.
    """
    with file:
        unicode_form = json.detect_encoding(file.read(4))
        file.seek(0)
        is_stated = encoding is not None and unicode_form not in _WITH_A_MARK
        name = encoding if is_stated else unicode_form
        try:
            with io.TextIOWrapper(file, name, newline="") as text:
                yield text
        except UnicodeError:
            raise LeakgaugeError(_refusal(path, str(name), is_stated)) from None


def _refusal(path: Path, name: str, is_stated: bool) -> str:
    if is_stated:
        return f"{path} is not {name} text. Give another --encoding, or save it as UTF-8."
    if name in _WITH_A_MARK:
        return f"{path} is not in the encoding that its byte-order mark states. Save it again."
    return (
        f"{path} is not UTF-8 text. Name its encoding with --encoding: Excel's CSV is "
        "--encoding windows-1252 in Western Europe and the Americas. Or save it as UTF-8."
    )
