"""Dates as people and programs write them."""

import re
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING

from leakgauge_models.common import some_of
from leakgauge_models.inputs.column_types import DATE, ColumnType

if TYPE_CHECKING:
    from pandas import Timestamp

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")
_YEAR_FIRST = re.compile(r"\d{4}")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./ -]+(\d\d?)[./ -]+\d\d")
_WHOLE_DATE = re.compile(r"\d{8}|(\d+|[^\W\d]{3,})(\w\w)?[\W]+(\d+|[^\W\d]{3,})(\w\w)?[\W]+\d\d")


class BadDate(ValueError):
    """A text that is no date, or that may be two. The message says which, and what to do."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(f"{some_of([text])} {problem}")
        self.text = text


def are_iso_dates(texts: Collection[str]) -> bool:
    return bool(texts) and all(map(_ISO.fullmatch, texts))


def as_cells(texts: Collection[str], wanted: ColumnType, known: Collection[str]) -> dict[str, str]:
    """Each text as a column of this type holds it. `known` are cells that a model has met."""
    import pandas as pd

    zone = None
    if "," in wanted.dtype:  # as in "datetime64[ns, UTC]"
        zone = getattr(pd.api.types.pandas_dtype(wanted.dtype), "tz", None)

    def cell(text: str, moment: "Timestamp") -> str:
        if wanted.kind == DATE:
            return str(moment.date())
        if moment.tzinfo is not None:
            return str(moment.tz_convert(zone) if zone else moment.tz_localize(None))
        local = moment.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if local is pd.NaT:
            raise BadDate(text, f"falls in a change of clocks in {zone}. Add its offset from UTC.")
        return str(local)

    return {text: cell(text, moment) for text, moment in read_dates(texts, known).items()}


def read_dates(texts: Collection[str], known: Collection[str]) -> dict[str, "Timestamp"]:
    """Reads dates. 01/02/2024 is settled by the other texts, or else by the `known` ISO dates."""
    readings = [_read(texts, day_first) for day_first in _possible_orders(texts)]
    if readings[0] == readings[-1]:
        return readings[0]
    days = {cell[:10] for cell in known}
    hits = [sum(str(moment.date()) in days for moment in dates.values()) for dates in readings]
    if max(hits) > max(min(hits), len(texts) / 2):
        return readings[hits.index(max(hits))]
    doubtful = min(text for text in texts if readings[0][text] != readings[1][text])
    raise BadDate(doubtful, "may have the day or the month first. Write dates as 2024-01-31.")


def _possible_orders(texts: Collection[str]) -> list[bool]:
    """Whether the day may come first: [True], [False], or both where the texts do not show it."""
    pairs = {text: found for text in sorted(texts) if (found := _DAY_AND_MONTH.match(text))}
    day_first = [text for text, pair in pairs.items() if int(pair[1]) > 12]
    month_first = [text for text, pair in pairs.items() if int(pair[2]) > 12]
    if day_first and month_first:
        raise BadDate(month_first[0], f"has the month first, and {some_of(day_first[:1])} the day.")
    if day_first:
        return [True]
    if month_first or not pairs:
        return [False]
    return [False, True]


def _read(texts: Collection[str], day_first: bool) -> dict[str, "Timestamp"]:
    import pandas as pd

    moments = {}
    with warnings.catch_warnings(action="ignore"):
        for text in sorted(texts):
            try:
                # pandas would fill in what "May" or "12" lacks, and read "now" from the clock.
                if not _WHOLE_DATE.search(text):
                    raise ValueError
                is_iso = _YEAR_FIRST.match(text)
                moments[text] = (
                    pd.Timestamp(text) if is_iso else pd.to_datetime(text, dayfirst=day_first)
                )
            except (ValueError, OverflowError):
                raise BadDate(text, "is not a date. Mend it, or give --missing with it.") from None
    return moments
