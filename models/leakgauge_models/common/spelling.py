"""Matches names and labels, however they were spelt or saved."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from leakgauge_models.common.arrays import Array


def plain(name: str) -> str:
    """What is left of a name once letter case, spacing and Unicode form are set aside."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def loose(column: str) -> str:
    """A column's plain name, with underscores as spaces: LightGBM swaps one for the other."""
    return plain(column.replace("_", " "))


def places_among(columns: Sequence[str], names: Iterable[str]) -> list[int]:
    """Where each of `names` is among `columns`, or -1."""
    place = {loose(name): number for number, name in enumerate(columns)}
    place |= {name: number for number, name in enumerate(columns)}
    return [place.get(name, place.get(loose(name), -1)) for name in names]


def respelling(known: Iterable[str]) -> dict[str, str]:
    """Maps each plain name to the one known name that it can mean."""
    meanings: dict[str, list[str]] = {}
    for name in known:
        meanings.setdefault(plain(name), []).append(name)
    return {key: names[0] for key, names in meanings.items() if len(names) == 1}


_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0{1,2})?")
_TRUTHS = {"true": "1", "false": "0"}


def label_text(value: Any) -> str:
    """Spells a label as text, so that 1, 1.0, "1.0" and True are all "1"."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float) and value % 1 == 0:
        return str(int(value))
    text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
    whole = _WHOLE.fullmatch(text)
    return str(int(whole[1])) if whole else _TRUTHS.get(text.lower(), text)


def has_leading_zero(text: str) -> bool:
    """Whether a text starts as 007 does, and so is a code that a number would not keep."""
    return re.match(r"\s*0\d", text) is not None


def all_whole(classes: Iterable[str]) -> bool:
    """Whether every name spells a whole number."""
    return all(_WHOLE.fullmatch(name) for name in classes)


def in_order(classes: Iterable[str]) -> tuple[str, ...]:
    """The distinct classes, sorted as scikit-learn sorts them."""
    distinct = set(classes)
    return tuple(sorted(distinct, key=int if all_whole(distinct) else str))


def as_values(classes: Sequence[str]) -> Array:
    """Labels as a user's code expects them: integers if all are whole, else strings."""
    return np.array(list(map(int, classes))) if all_whole(classes) else np.array(classes, object)
