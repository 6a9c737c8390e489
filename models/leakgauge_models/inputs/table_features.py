"""Turns a table's rows into features, in the way that most scikit-learn pipelines do."""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import cells, dates
from leakgauge_models.inputs.base import InputKind


class TableFeatures:
    """Standardises numbers and dates, marks missing ones, and one-hot encodes other text."""

    def __init__(self, rows: Array, kind: InputKind) -> None:
        """Learns the categories and the scales from these rows."""
        self._date_columns = _date_columns(rows)
        rows = self._with_dates_as_numbers(rows)
        self._encoder = kind.encoder(rows)
        encoded = self._encoded(rows)
        # A constant feature would count among those from which a forest draws at each split.
        self._kept = np.ptp(encoded, axis=0) > 0
        if not self._kept.any():
            self._kept[0] = True
        encoded = encoded[:, self._kept]
        is_mark = ((encoded == 0) | (encoded == 1)).all(axis=0)
        deviation = encoded.std(axis=0, dtype=np.float64)
        self._centre = np.where(is_mark, 0, encoded.mean(axis=0, dtype=np.float64))
        self._scale = np.where(is_mark | (deviation == 0), 1, deviation)

    def __call__(self, rows: Array) -> Array:
        """Gives float64 [rows, features]."""
        encoded = self._encoded(self._with_dates_as_numbers(rows))
        return np.asarray((encoded[:, self._kept] - self._centre) / self._scale)

    def _encoded(self, rows: Array) -> Array:
        return self._encoder(rows) if self._encoder else np.nan_to_num(rows)

    def _with_dates_as_numbers(self, rows: Array) -> Array:
        if not self._date_columns:
            return rows
        import pandas as pd

        rows = rows.copy()
        for column in self._date_columns:
            moments = pd.to_datetime(rows[:, column], format="ISO8601", errors="coerce", utc=True)
            days = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
            rows[:, column] = np.asarray(days, float)
        return rows


def _date_columns(rows: Array) -> list[int]:
    if not cells.are_cells(rows):
        return []
    texts = np.flatnonzero(cells.text_columns(rows)).tolist()
    return [column for column in texts if dates.are_iso_dates(set(rows[:, column]) - {None})]
