"""How to read a CSV or Parquet table."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import Field

from leakgauge_models.settings import Settings

LABEL_NAMES = ("label", "target", "class", "y")


class TableOptions(Settings):
    label: str | None = None
    id: str | None = None
    text: tuple[str, ...] = ()  # columns that are text, although they look like numbers
    missing: tuple[str, ...] = ()  # further spellings of a missing cell
    decimal: Literal[".", ","] | None = None

    @classmethod
    def of(cls, label: str | None, id: str | None, others: Mapping[str, Any] | None) -> Self:
        return cls.checked(others or {}).changed(label=label, id=id)


class Wanted(Settings):
    """What a model, or a first file, says of the columns."""

    columns: tuple[str, ...] | None = None
    text: tuple[str, ...] = ()
    categories: Mapping[str, frozenset[str]] = Field(default_factory=dict)


def plain(name: str) -> str:
    """What is left of a name once letter case, spacing and Unicode form are set aside."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def respelling(known: Iterable[str]) -> dict[str, str]:
    """From a plain name to the one known name that it can mean."""
    meanings: dict[str, list[str]] = {}
    for name in known:
        meanings.setdefault(plain(name), []).append(name)
    return {key: names[0] for key, names in meanings.items() if len(names) == 1}
