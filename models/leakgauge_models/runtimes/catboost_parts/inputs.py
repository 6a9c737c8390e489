"""Turns records into the DataFrame that a CatBoost model takes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leakgauge_models.common import Array, InputsRefused, some_of
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import is_missing
from leakgauge_models.runtimes.catboost_parts.spelling import Spelling, read_spellings

if TYPE_CHECKING:
    from pandas import DataFrame

_SPELLINGS = "leakgauge_spellings"  # the name under which a clone's metadata has them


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
        spellings = read_spellings(model.get_metadata().get(_SPELLINGS, "{}"))
        return cls(tuple(model.feature_names_), tuple(categorical), tuple(free_text), spellings)

    def note_in(self, clone: Any) -> None:
        """Stores the spellings in a clone, which may not use a column and so not show its own."""
        clone.get_metadata()[_SPELLINGS] = json.dumps(dict(self.spellings))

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

    def _require_numbers(self, rows: Array) -> None:
        places = set(np.flatnonzero(cells.text_columns(rows)))
        strays = sorted(places - {*self.categorical, *self.free_text})
        if strays:
            names = some_of([self.names[place] for place in strays])
            raise InputsRefused(
                f"The model takes numbers in its column {names}, and the records have text there. "
                "Encode it as in training, or give the whole Pipeline.",
                "the model cannot take these inputs",
            )
