"""How to read a CSV or Parquet table."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from leakgauge_models.common import Settings
from leakgauge_models.common.settings import OneOrMore
from leakgauge_models.inputs import ModelSpec
from leakgauge_models.inputs.column_types import DATE, DATETIME, TEXT, ColumnType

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
        """The schema of a model that is known by its description alone."""
        known = spec.column_types
        text = tuple(name for name, each in known.items() if each.kind == TEXT)
        dates = {name: each for name, each in known.items() if each.kind in (DATETIME, DATE)}
        return cls(columns=spec.columns, text=text, types=dates)

    def filled_from(self, twin: "TableSchema | None") -> "TableSchema":
        """Adds what a twin model remembers, unless this one says what it learned itself."""
        if twin is None or self.learned or self.unnamed_categories:
            return self
        text, types = {*self.text, *twin.text}, {**twin.types, **self.types}
        known = {**twin.categories, **self.categories}
        return twin.changed(columns=self.columns, text=sorted(text), types=types, categories=known)
