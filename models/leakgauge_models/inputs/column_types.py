"""A column's type in pandas, kept beside its cells so that a model gets what it was trained on.

Cells are floats or strings. Dates, times and durations are strings, as Python prints them.
"""

import datetime
import decimal
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leakgauge_models.common import Array, Settings

if TYPE_CHECKING:
    from pandas import Series

NUMBER = "number"
TEXT = "text"
DATETIME = "datetime"
DATE = "date"
EXACT_INTEGERS = 2**53
# Python objects that pandas has no dtype for, by the name that its infer_dtype gives them.
_OBJECTS: dict[str, Callable[[Any], object]] = {
    "date": lambda text: datetime.date.fromisoformat(text[:10]),
    "time": datetime.time.fromisoformat,
    "decimal": lambda number: decimal.Decimal(repr(number)),
}
_NUMERIC = ("int", "uint", "float", "double", "bool", "decimal")


def is_missing(cell: object) -> bool:
    """Whether a cell is None or NaN. NaN is the one value that differs from itself."""
    return cell is None or cell != cell


class ColumnType(Settings):
    """All that is needed to turn a column's cells back into the pandas column that they were."""

    dtype: str  # as pandas names it, or "date", "time" or "decimal"; a category's is its values'
    categories: tuple[str | float, ...] | None = None  # as cells, where it is a pandas category
    ordered: bool = False
    missing_is_none: bool = False  # and not NaN, which an encoder tells apart
    long_integers: bool = False  # too long for a float, so its cells are text

    @classmethod
    def of(cls, column: "Series[Any]") -> Self:
        """The type of a pandas column."""
        import pandas as pd

        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = column.dtype.categories.to_series()
            values = cls.of(levels)
            as_cell = float if values.kind == NUMBER else str
            return values.changed(
                categories=list(map(as_cell, levels)), ordered=column.dtype.ordered
            )
        if column.dtype != object:
            return cls(dtype=_name_of(column.dtype))
        held = pd.api.types.infer_dtype(column)
        if held in ("datetime", "timedelta", "integer", "floating", "mixed-integer-float"):
            inferred = column.dropna().infer_objects().dtype
            return cls(dtype=_name_of(inferred))
        if held in _OBJECTS:
            dtype = held
        elif held == "boolean":
            dtype = "bool"
        else:
            dtype = "object"
        return cls(dtype=dtype, missing_is_none=any(cell is None for cell in column))

    @property
    def kind(self) -> str:
        """number, text, datetime or date: what a reader and the wire must know of it."""
        name = self.dtype.lower()
        if name.startswith(_NUMERIC) and not name.startswith("interval"):
            return TEXT if self.long_integers else NUMBER
        if name.startswith(("datetime", "timestamp")):
            return DATETIME
        return DATE if name.startswith("date") else TEXT

    @property
    def is_plain(self) -> bool:
        """Whether its cells alone show what a model needs to know of it."""
        special = self.dtype in _OBJECTS or self.dtype.startswith("timedelta")
        return self.kind in (NUMBER, TEXT) and self.categories is None and not special

    def including(self, cells: Array) -> Self:
        """Adds the cells that are no category yet, so that none becomes a missing cell."""
        if self.categories is None:
            return self
        new = {cell for cell in cells if not is_missing(cell)} - set(self.categories)
        return self.changed(categories=[*self.categories, *sorted(new, key=str)]) if new else self

    def restore(self, cells: Array) -> "Series[Any] | Array":
        """The pandas column. A value that the type cannot hold widens it, and is never changed."""
        import pandas as pd

        if self.categories is None:
            return self._values(cells)
        levels = self.including(cells).categories or ()
        place = {cell: number for number, cell in enumerate(levels)}
        values = pd.Index(self._values(np.array(levels, object)))
        dtype = pd.CategoricalDtype(values, self.ordered)
        return pd.Series(pd.Categorical.from_codes([place.get(c, -1) for c in cells], dtype=dtype))

    def _values(self, cells: Array) -> "Series[Any] | Array":
        import pandas as pd

        is_text = len(cells) > 0 and not isinstance(cells[0], float)
        if self.dtype in _OBJECTS:
            return self._objects(cells, _OBJECTS[self.dtype])
        if self.long_integers and is_text:
            return self._objects(cells, int).infer_objects()
        if self.kind == NUMBER and not is_text:
            return self._numbers(cells.astype(np.float64))
        if self.kind in (DATETIME, DATE):
            zoned = "," in self.dtype
            return pd.Series(pd.to_datetime(cells, format="ISO8601", utc=zoned)).astype(self.dtype)  # type: ignore[call-overload, no-any-return]
        if self.dtype.startswith("timedelta"):
            return pd.Series(pd.to_timedelta(cells)).astype(self.dtype)  # type: ignore[call-overload, no-any-return]
        if self.dtype == "object" or not is_text:
            return self._objects(cells, lambda cell: cell)
        usual = pd.Series([""]).dtype
        return self._objects(cells, str).astype("string" if self.dtype == "string" else usual)

    def _numbers(self, values: Array) -> "Series[Any] | Array":
        """Restores numbers, as a bare array where that will do: a Series is slow to make."""
        import pandas as pd

        name = self.dtype.lower()
        dtype = _dtype(self.dtype)
        if name == "float64" and isinstance(dtype, np.dtype):
            return values
        present = values[~np.isnan(values)]
        complete = len(present) == len(values) or not isinstance(dtype, np.dtype)
        if name.startswith("bool"):
            fits = bool(np.isin(present, (0, 1)).all())
            if fits and not complete:
                return self._objects(values, bool)
        elif "int" in name:
            bounds = np.iinfo(name.partition("[")[0])
            within = (present >= bounds.min) & (present < float(bounds.max + 1))
            fits = complete and bool((within & (present % 1 == 0)).all())
        else:
            fits = True
        if not fits:
            return values
        return (values if isinstance(dtype, np.dtype) else pd.Series(values)).astype(dtype)

    def _objects(self, cells: Array, convert: Callable[[Any], object]) -> "Series[Any]":
        import pandas as pd

        blank = None if self.missing_is_none else np.nan
        return pd.Series(
            [blank if is_missing(cell) else convert(cell) for cell in cells], dtype=object
        )


@lru_cache
def _dtype(name: str) -> Any:
    import pandas as pd

    return pd.api.types.pandas_dtype(name)


def _name_of(dtype: Any) -> str:
    """A name that pandas can read back, which a fixed offset's own is not."""
    zone = getattr(dtype, "tz", None)
    offset = None if zone is None else zone.utcoffset(None)
    if offset is not None:
        return f"datetime64[{dtype.unit}, {datetime.timezone(offset)}]"
    return "decimal" if str(dtype).startswith("decimal") else str(dtype)
