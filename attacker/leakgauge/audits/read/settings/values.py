"""Reads one value of a settings file, as people type it.

Each reader takes the value and the words that name its key, and gives the function's argument.
No message repeats a text, since that may be a secret.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from leakgauge.common.quantities import parse_rate, parse_share
from leakgauge_models.common import LeakgaugeError

Reader = Callable[[Any, str], Any]

BACKSLASHES = "In double quotes, a backslash starts an escape such as \\t, which is a tab."
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WHOLE = re.compile(r"\d{1,40}|[1-9]\d{0,2}(,\d{3}){1,5}")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def cell(value: Any, key: str) -> str:
    """Reads a text that may be empty. One that looks like a number needs no quotes."""
    if not (isinstance(value, str) or _is_number(value)):
        raise LeakgaugeError(f"{key} takes one text, in quotes.")
    return str(value)


def text(value: Any, key: str) -> str:
    written = cell(value, key)
    if not written.strip():
        raise LeakgaugeError(f"{key} is empty. Give it a value, or leave it out.")
    return written


def word(value: Any, key: str) -> str:
    """Reads one of leakgauge's own names, which are all in lower case."""
    return text(value, key).strip().lower()


def path(value: Any, key: str) -> str:
    written = text(value, key)
    if re.search(r"[\x00-\x1f]", written):
        raise LeakgaugeError(
            f"{key} holds a tab, a line break or the like. {BACKSLASHES} "
            "Write the path with / or in single quotes."
        )
    return written.strip()


def pattern(value: Any, key: str) -> str:
    written = text(value, key)
    if "\b" in written:
        raise LeakgaugeError(
            f"{key} holds a backspace, which is what \\b means in double quotes. "
            "Write the regular expression in single quotes."
        )
    return written


def switch(value: Any, key: str) -> bool:
    truth = _TRUTHS.get(str(value).strip().lower())
    if truth is None:
        raise LeakgaugeError(f"{key} takes true or false.")
    return truth


def number(value: Any, key: str) -> float:
    try:
        parsed = float(text(value, key))
    except (ValueError, LeakgaugeError):
        parsed = math.nan
    if not math.isfinite(parsed):
        raise LeakgaugeError(f"{key} takes a number, such as 0.5.")
    return parsed


def whole(least: int) -> Reader:
    """Gives the reader of a whole number from `least` up."""

    def read(value: Any, key: str) -> int:
        written = str(_without_point(value)).strip()
        if not _WHOLE.fullmatch(written) or int(written.replace(",", "")) < least:
            raise LeakgaugeError(f"{key} takes a whole number from {least} up.")
        return int(written.replace(",", ""))

    return read


def amount(value: Any, key: str) -> int | str:
    """Reads a number that may have a unit, as in "20%" or "50000 tokens"."""
    count = _without_point(value)
    return count if type(count) is int else text(value, key)


def _without_point(value: Any) -> Any:
    """TOML reads 1e5 as a float, though it is written for a count."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def share(value: Any, key: str) -> str:
    written = text(value, key)
    parse_share(written, key)
    return written


def rate(value: Any, key: str) -> float:
    return parse_rate(text(value, key), key)


def several(read_one: Reader) -> Reader:
    """Gives the reader of a list, in which one value needs no brackets."""

    def read(value: Any, key: str) -> list[Any]:
        return [read_one(each, key) for each in (value if isinstance(value, list) else [value])]

    return read


def as_written(value: Any, key: str) -> Any:
    """Leaves a value to the options' own class, which checks it."""
    return value
