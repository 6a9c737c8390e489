"""All that a private EBM holds besides its noisy scores: columns, bins, categories and classes.

As in `public_facts`, none of it comes from the members, and only coarse facts from the non-members.
"""

from collections import Counter
from typing import Self

import numpy as np
from pydantic import StrictBool, StrictInt

from leakgauge_models.common import Array, LeakgaugeError, Settings
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ColumnType, cells, numerals
from leakgauge_models.inputs.column_types import NUMBER
from leakgauge_models.inputs.table_encoder import coarse_step
from leakgauge_models.training.public_facts import MIN_IN_CLASS, MIN_WITH_CATEGORY, coarse_range

_MAX_BINS = 32
_MAX_CATEGORIES = 64
_STRINGS = ("object", "str", "string")  # the types whose cells reach a model as strings
# A missing number that has a bin of its own is given a value below this cut.
_CUT_OF_MISSING = -1e37
Label = StrictBool | StrictInt | float | str


class NumberColumn(Settings):
    place: int
    cuts: tuple[float, ...]  # a value beyond the outer ones falls in the first or the last bin
    if_missing: float


class TextColumn(Settings):
    place: int
    categories: tuple[str, ...]  # any other text shares one score with a missing cell


class PublicTable(Settings):
    """The model's form. It ignores a column that is in neither list, such as one of dates."""

    width: int
    columns: tuple[str, ...] | None  # where the model takes them by name
    numbers: tuple[NumberColumn, ...]
    texts: tuple[TextColumn, ...]
    has_nullable_text: bool = False  # of pandas's type "string", whose NA no imputer takes
    classes: tuple[Label, ...] | None = None
    are_classes_numbered: bool = False  # as a Booster's are, whatever the labels
    range: tuple[float, float] | None = None  # of a regressor's labels

    @classmethod
    def of_inputs(cls, public: Dataset, is_named: bool) -> Self:
        """Describes the columns of records that are no members, and are in the model's order."""
        numbers, texts = [], []
        types = public.types or [None] * public.x.shape[1]
        is_text = cells.text_columns(public.x[:1].astype(object))
        for place, (values, column_type) in enumerate(zip(public.x.T, types, strict=True)):
            if not _is_usable(column_type):
                continue
            has_long_integers = column_type is not None and column_type.long_integers
            if is_text[place] and not has_long_integers:
                texts.append(TextColumn(place=place, categories=_common_texts(values)))
            else:
                numbers.append(_number_column(place, values.astype(np.float64)))
        table = cls(
            width=public.x.shape[1],
            columns=public.columns if is_named else None,
            numbers=tuple(column for column in numbers if column.cuts),
            texts=tuple(column for column in texts if column.categories),
            has_nullable_text=any(known and known.dtype == "string" for known in types),
        )
        if not table.numbers and not table.texts:
            raise LeakgaugeError(
                "A private EBM takes its bins and categories from the non-members, and no column "
                f"of numbers or text has values that {MIN_WITH_CATEGORY} of them share or span. "
                "Give more non-members."
            )
        return table

    def with_range_of(self, labels: Array) -> Self:
        """Gives it a regressor's rounded range, from the labels of records that are no members."""
        low, high = coarse_range(labels)
        if low == high:
            raise LeakgaugeError(
                "A private EBM takes the range of its predictions from the non-members, and nearly "
                "all of them have the same label. Give more non-members."
            )
        return self.changed(range=(low, high))

    @property
    def models(self) -> int:
        """How many EBMs share the budget. More than two classes need one each."""
        count = len(self.classes or ())
        return count if count > 2 else 1

    @property
    def ignored(self) -> int:
        """How many columns the model does not read."""
        return self.width - len(self.numbers) - len(self.texts)


def require_public_types(candidates: Dataset, member: Array) -> None:
    """Refuses a column of numbers that is text only because of a few members' cells."""
    for name, values in candidates.text_columns.items():
        texts = {text for text in values if text is not None}
        words = {text for text in texts if not numerals.decimal_marks([text])}
        has_word = np.array([text in words for text in values])
        is_numeric_outside = not has_word[~member].any() and texts & set(values[~member])
        if is_numeric_outside and 0 < has_word.sum() < MIN_IN_CLASS:
            raise LeakgaugeError(
                f"The column {name!r} is text only because fewer than {MIN_IN_CLASS} members have "
                "something other than a number in it. A model shows its columns' types, so it "
                "would give those members away whatever ε is. Mend those cells and train your "
                "model again, or add a non-member that has such a cell."
            )


def _is_usable(column_type: ColumnType | None) -> bool:
    """Whether scikit-learn's plain parts can read it, as they cannot a date or an interval."""
    if column_type is None or column_type.long_integers:
        return True
    return column_type.kind == NUMBER or column_type.dtype in _STRINGS


def _common_texts(values: Array) -> tuple[str, ...]:
    """The texts that several records have, in alphabetical order."""
    counts = Counter(sorted(text for text in values if text is not None))
    commonest = counts.most_common(_MAX_CATEGORIES)
    return tuple(sorted(text for text, count in commonest if count >= MIN_WITH_CATEGORY))


def _number_column(place: int, values: Array) -> NumberColumn:
    """Cuts at rounded quantiles, with several records in each bin."""
    present = values[np.isfinite(values)]
    if not len(present):
        return NumberColumn(place=place, cuts=(), if_missing=0)
    # Without the outliers, which would make the steps too large for all the other values.
    step = coarse_step(float(np.clip(present, *np.quantile(present, [0.01, 0.99])).std()))
    # A very common value, such as 0, counts for one bin, so that the others get the rest.
    distinct, counts = np.unique(present, return_counts=True)
    spread = np.repeat(distinct, counts.clip(max=max(1, len(present) // _MAX_BINS)))
    quantiles = np.quantile(spread, np.arange(1, _MAX_BINS) / _MAX_BINS)
    cuts: list[float] = []
    for cut in np.unique(step * np.round(quantiles / step)):
        below = (present < cut) & (present >= (cuts[-1] if cuts else -np.inf))
        if min(below.sum(), (present >= cut).sum()) >= MIN_WITH_CATEGORY:
            cuts.append(float(cut))
    if min(len(present), len(values) - len(present)) >= MIN_WITH_CATEGORY:
        own_bin = (_CUT_OF_MISSING, *cuts)
        return NumberColumn(place=place, cuts=own_bin, if_missing=2 * _CUT_OF_MISSING)
    median = step * round(float(np.median(present)) / step)
    return NumberColumn(place=place, cuts=tuple(cuts), if_missing=median)
