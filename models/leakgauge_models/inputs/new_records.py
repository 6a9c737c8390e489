"""New records that lie near given ones, for a student to learn from in their place."""

import numpy as np
from numpy.random import Generator

from leakgauge_models.common import Array
from leakgauge_models.inputs.column_types import is_missing

NEIGHBOURS = 8
_MOST_COMPARED = 4000  # neighbours are sought among this many records, so time grows linearly
_AT_ONCE = 1000
_CONTINUOUS = 0.9  # in a continuous column, this share of the distinct values occur only once


def near_pairs(points: Array, copies: int, random: Generator) -> tuple[Array, Array]:
    """Pairs each of the points [N, features] with one of its nearest others, `copies` times.

    Gives the rows of the points and of their partners, each [copies × N].
    """
    pool = random.permutation(len(points))[:_MOST_COMPARED]
    count = max(1, min(NEIGHBOURS, len(pool) - 1))
    compared = points[pool]
    lengths = np.square(compared).sum(axis=1)
    nearest = []
    for start in range(0, len(points), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(points)))
        # The squared distance, less the point's own length, which is the same for all others.
        distances = lengths - 2 * points[rows] @ compared.T
        distances[rows[:, None] == pool] = np.inf
        nearest.append(pool[np.argpartition(distances, count - 1, axis=1)[:, :count]])
    own = np.tile(np.arange(len(points)), copies)
    return own, np.concatenate(nearest)[own, random.integers(count, size=len(own))]


def new_numbers(values: Array, copies: int, random: Generator) -> Array:
    """Makes `copies` new records for each row of plain numbers [N, features]."""
    deviation = values.std(axis=0)
    points = (values - values.mean(axis=0)) / np.where(deviation > 0, deviation, 1)
    own, partners = near_pairs(points, copies, random)
    new = np.empty((len(own), values.shape[1]), values.dtype)
    for place, column in enumerate(values.T):
        new[:, place] = _moved(column, own, partners, random)
    return new


def new_cells(
    cells: Array, is_category: Array, points: Array, copies: int, random: Generator
) -> Array:
    """Makes `copies` new records for each row of a table. `points` show which rows are near."""
    own, partners = near_pairs(points, copies, random)
    new = np.empty((len(own), cells.shape[1]), object)
    for place, column in enumerate(cells.T):
        if is_category[place]:
            new[:, place] = _chosen(column, own, partners, random)
        else:
            new[:, place] = _moved(column.astype(np.float64), own, partners, random)
    return new


def _moved(column: Array, own: Array, partners: Array, random: Generator) -> Array:
    """Moves each number a random part of the way toward its partner's, or as far away from it.

    Moves toward the partner alone would crowd the new records into the middle of the data.
    """
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if not len(distinct):
        return np.asarray(column[own])
    steps = random.random(len(own)) * (column[partners] - column[own])
    away = column[own] - steps
    goes_away = (random.random(len(own)) < 0.5) & (distinct[0] <= away) & (away <= distinct[-1])
    moved = np.where(goes_away, away, column[own] + steps)
    moved = np.where(np.isnan(steps), column[_either(own, partners, random)], moved)
    if (counts == 1).mean() >= _CONTINUOUS:
        return moved if (distinct % 1).any() else moved.round()
    # Numbers that repeat may be codes, which an encoder must find just as the owner's did.
    nearest = distinct[np.searchsorted((distinct[:-1] + distinct[1:]) / 2, moved)]
    return _with_each(np.where(np.isnan(moved), np.nan, nearest), np.unique(column), random)


def _chosen(column: Array, own: Array, partners: Array, random: Generator) -> Array:
    """Takes each category, text or date from the record or from its partner."""
    first_rows: dict[object, int] = {}
    codes = [
        first_rows.setdefault(None if is_missing(cell) else cell, row)
        for row, cell in enumerate(column)
    ]
    rows = _either(own, partners, random)
    # A value that one record has, such as a name, must not stay with the rest of that record.
    is_lone = np.bincount(codes)[codes][rows] == 1
    rows[is_lone] = random.integers(len(column), size=is_lone.sum())
    return np.asarray(column[_with_each(rows, np.unique(codes), random)])


def _either(own: Array, partners: Array, random: Generator) -> Array:
    return np.where(random.random(len(own)) < 0.5, own, partners)


def _with_each(new: Array, values: Array, random: Generator) -> Array:
    """Writes each value in a random place, so that the student meets all that the owner's did."""
    new[random.choice(len(new), len(values), replace=False)] = values
    return new
