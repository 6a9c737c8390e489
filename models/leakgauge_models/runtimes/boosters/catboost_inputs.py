"""Turns records into the DataFrame that a CatBoost model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leakgauge_models.common import Array, InputsRefused, some_of
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import is_missing
from leakgauge_models.runtimes.boosters.catboost_spelling import UNSEEN, Spelling, learned_spelling

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class CatBoostInputs:
    """A model's columns, of which some hold categories or free text, and the others numbers."""

    names: tuple[str, ...]  # CatBoost numbers the columns of a bare array
    categorical: tuple[int, ...]
    free_text: tuple[int, ...]
    spellings: Mapping[int, Spelling] = field(default_factory=dict)  # by the column's place

    @classmethod
    def of(cls, model: Any) -> Self:
        categorical, free_text = model.get_cat_feature_indices(), model.get_text_feature_indices()
        return cls(tuple(model.feature_names_), tuple(categorical), tuple(free_text))

    @property
    def has_names(self) -> bool:
        return self.names != tuple(map(str, range(len(self.names))))

    def frame(self, inputs: Array) -> "DataFrame":
        """Takes a table's cells or plain numbers, in the model's order of columns."""
        import pandas as pd

        rows = inputs.reshape(len(inputs), -1)
        self._require_numbers(rows)
        columns: dict[str, Any] = {}
        for place, (name, column) in enumerate(zip(self.names, rows.T, strict=True)):
            if place in self.categorical:
                texts = self.spellings.get(place, Spelling()).texts(column)
                columns[name] = pd.Series(texts, dtype=object)
            elif place in self.free_text:
                texts = ["" if is_missing(cell) else str(cell) for cell in column]
                columns[name] = pd.Series(texts, dtype=object)
            else:
                columns[name] = column.astype(np.float64)
        return pd.DataFrame(columns)

    def with_spellings(self, model: Any, inputs: Array) -> Self:
        """Learns from some records how the model's training spelt each categorical column."""
        rows = inputs.reshape(len(inputs), -1)
        frame = self.frame(rows)
        spellings = {}
        for place in self.categorical:
            name = self.names[place]
            spellings[place] = learned_spelling(rows[:, place], partial(knows, model, frame, name))
            frame[name] = spellings[place].texts(rows[:, place])
        return replace(self, spellings=spellings)

    def _require_numbers(self, rows: Array) -> None:
        if not cells.are_cells(rows):
            return
        places = set(np.flatnonzero(cells.text_columns(rows)))
        strays = sorted(places - {*self.categorical, *self.free_text})
        if strays:
            names = some_of([self.names[place] for place in strays])
            raise InputsRefused(
                f"The model takes numbers in its column {names}, and the records have text there. "
                "Encode it as in training, or give the whole Pipeline.",
                "the model cannot take these inputs",
            )


def knows(model: Any, frame: "DataFrame", name: str, rows: Array, texts: Sequence[str]) -> Array:
    """A mask [rows] of where the model tells these texts from an unseen one, in the column."""
    if not len(rows):
        return np.zeros(0, bool)
    both = frame.iloc[np.tile(rows, 2)].assign(**{name: [*texts, *[UNSEEN] * len(rows)]})
    answers = model.predict(both, prediction_type="RawFormulaVal", thread_count=1)
    with_texts, with_unseen = np.reshape(answers, (2, len(rows), -1))
    return np.asarray((with_texts != with_unseen).any(axis=1))
