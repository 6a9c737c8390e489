"""How to read a CSV or Parquet table."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from leakgauge_models.common.settings import OneOrMore, Settings
from leakgauge_models.inputs.column_types import DATE, DATETIME, TEXT, ColumnType
from leakgauge_models.inputs.spec import ModelSpec

LABEL_NAMES = ("label", "target", "class", "y")

_Texts = Annotated[tuple[str, ...], OneOrMore]


class TableOptions(Settings):
    label: str | None = None
    id: str | None = None
    text: _Texts = ()  # columns that are text, although they look like numbers
    missing: _Texts = ()  # further spellings of a missing cell
    decimal: Literal[".", ","] | None = None

    @classmethod
    def of(cls, label: str | None, id: str | None, others: Mapping[str, Any] | None) -> Self:
        return cls.checked(others or {}).changed(label=label, id=id)


class TableSchema(Settings):
    """What a model, or a first file, says of the columns."""

    columns: tuple[str, ...] | None = None
    text: tuple[str, ...] = ()
    categories: Mapping[str, frozenset[str]] = Field(default_factory=dict)  # as cells
    learned: tuple[str, ...] = ()  # columns whose categories are all that training had
    types: Mapping[str, ColumnType] = Field(default_factory=dict)
    # LightGBM lists its pandas categories in column order, and names only some of their columns.
    unnamed_categories: tuple[ColumnType, ...] = ()
    categorical: tuple[str, ...] = ()

    @classmethod
    def described(cls, spec: ModelSpec) -> Self:
        """For a model that is known by its description alone."""
        known = spec.column_types
        text = tuple(name for name, each in known.items() if each.kind == TEXT)
        dates = {name: each for name, each in known.items() if each.kind in (DATETIME, DATE)}
        return cls(columns=spec.columns, text=text, types=dates)

    def filled_from(self, twin: "TableSchema") -> "TableSchema":
        """What a twin model remembers, for a model that does not say what it learned itself."""
        if self.learned or self.unnamed_categories:
            return self
        text, types = {*self.text, *twin.text}, {**twin.types, **self.types}
        known = {**twin.categories, **self.categories}
        return twin.changed(columns=self.columns, text=sorted(text), types=types, categories=known)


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
    """From a plain name to the one known name that it can mean."""
    meanings: dict[str, list[str]] = {}
    for name in known:
        meanings.setdefault(plain(name), []).append(name)
    return {key: names[0] for key, names in meanings.items() if len(names) == 1}
