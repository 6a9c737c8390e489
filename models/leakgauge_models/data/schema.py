"""How to read a table: the user's options, and what a model knows of its columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field

from leakgauge_models.common import label_text, plain
from leakgauge_models.common.settings import OneOrMore, Settings
from leakgauge_models.data.decoding import known_encoding
from leakgauge_models.inputs import TEXT_INPUT, InputKind, kind_of_columns
from leakgauge_models.inputs.column_types import DATE, DATETIME, TEXT, ColumnType, is_missing
from leakgauge_models.tasks import ModelSpec

LABEL_NAMES = ("label", "target", "class", "y")
INPUT_NAMES = ("text",)

_Texts = Annotated[tuple[str, ...], OneOrMore]


class TableOptions(Settings):
    """What the user says of a table: which column is which, and how its cells are written."""

    label: str | None = None
    id: str | None = None
    input: str | None = None  # the column of free text that is the model's whole input
    person: str | None = None  # a column that says whose a record is, and is no input
    text: _Texts = ()  # columns that are text, although they look like numbers
    missing: _Texts = ()  # further spellings of a missing cell
    decimal: Literal[".", ","] | None = None
    # Of a text file that has no byte-order mark. By default UTF-8.
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None

    @classmethod
    def of(
        cls,
        label: str | None,
        id: str | None,
        others: Mapping[str, Any] | None,
        encoding: str | None = None,
    ) -> Self:
        """Joins a command's own arguments with its mapping of the other options."""
        return cls.checked(others or {}).changed(label=label, id=id, encoding=encoding)


class TableSchema(Settings):
    """What a model, or a first file, says of the columns."""

    columns: tuple[str, ...] | None = None
    text: tuple[str, ...] = ()
    has_labels: bool = True  # a language model's texts need none
    classes: tuple[str, ...] = ()  # labels that are not missing, though they may look so
    categories: Mapping[str, frozenset[str]] = Field(default_factory=dict)  # as cells
    learned: tuple[str, ...] = ()  # columns whose categories are all that training had
    types: Mapping[str, ColumnType] = Field(default_factory=dict)
    # LightGBM lists its pandas categories in column order, and names only some of their columns.
    unnamed_categories: tuple[ColumnType, ...] = ()
    categorical: tuple[str, ...] = ()

    @property
    def kind(self) -> type[InputKind]:
        """The kind of records that have these columns."""
        return kind_of_columns(self.columns)

    @classmethod
    def described(cls, spec: ModelSpec) -> Self:
        """The schema of a model that is known by its description alone."""
        known = spec.column_types
        text = tuple(name for name in known if known[name].kind == TEXT)
        dates = {name: known[name] for name in known if known[name].kind in (DATETIME, DATE)}
        has_labels = spec.task.needs_labels
        return cls(columns=spec.columns, text=text, types=dates, has_labels=has_labels)

    def filled_from(self, twin: "TableSchema | None") -> "TableSchema":
        """Adds what a twin model remembers, unless this one says what it learned itself."""
        if twin is None or self.learned or self.unnamed_categories or self.kind.is_one_value:
            return self
        if twin.kind.is_one_value:
            return self if self.columns else twin
        text = {*self.text, *twin.text}
        types = {**twin.types, **self.types}
        known = {**twin.categories, **self.categories}
        return twin.changed(columns=self.columns, text=sorted(text), types=types, categories=known)


def reads_one_text(options: TableOptions, schema: TableSchema) -> bool:
    """Whether the user or the model says that one column of the table is the whole input."""
    return bool(options.input) or schema.kind.is_one_value


UNLABELLED_TEXTS = TableSchema(columns=TEXT_INPUT, has_labels=False)
CellsOf = Callable[[int], Iterable[Any]]


def model_types(
    schema: TableSchema,
    names: Sequence[str],
    stored: Sequence[ColumnType | None],
    cells_of: CellsOf | None,
) -> list[ColumnType | None]:
    """What the model knows of each column.

    `stored` has the file's own types, and `cells_of` gives a column's cells by its number.
    """
    types = [schema.types.get(name) for name in names]
    if schema.unnamed_categories:
        places = _categorical_places(schema, names, stored, cells_of)
        for place, known in zip(places, schema.unnamed_categories, strict=False):
            types[place] = known
    return types


def choose_type(stored: ColumnType | None, known: ColumnType | None) -> ColumnType | None:
    """Chooses between the file's type and the model's."""
    if stored is None or known is None:
        return stored or known
    if stored.categories is None or stored.kind != known.kind:
        return known
    # Other steps of a Pipeline may rely on a category, which an encoder does not remember.
    return stored if known.categories is None else known.changed(ordered=stored.ordered)


def _categorical_places(
    schema: TableSchema,
    names: Sequence[str],
    stored: Sequence[ColumnType | None],
    cells_of: CellsOf | None,
) -> list[int]:
    """The columns that LightGBM's unnamed lists of categories belong to, in order."""
    from scipy.optimize import linear_sum_assignment

    lists = schema.unnamed_categories
    in_file = [n for n, known in enumerate(stored) if known and known.categories is not None]
    named = [n for n, name in enumerate(names) if name in schema.categorical]
    if len(in_file) == len(lists):
        return in_file
    if cells_of is None:
        return named if len(named) == len(lists) else []
    levels = [_spellings(known.categories or ()) for known in lists]
    likeness = np.zeros((len(names), len(lists)))
    for place in range(len(names)):
        seen = _spellings(cells_of(place))
        likeness[place] = [len(seen & listed) / max(1, len(seen | listed)) for listed in levels]
    likeness[named] += 0.01 + likeness[named]  # a column that the model names is preferred
    return sorted(linear_sum_assignment(likeness, maximize=True)[0].tolist())


def _spellings(cells: Iterable[Any]) -> set[str]:
    return {plain(label_text(cell)) for cell in set(cells) if not is_missing(cell)}
