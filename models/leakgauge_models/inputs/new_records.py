"""New records that lie between given ones, for a student to learn from in their place."""

import numpy as np
from numpy.random import Generator

from leakgauge_models.common import Array

NEIGHBOURS = 8
_MOST_COMPARED = 4000  # neighbours are sought among this many records, so time grows linearly
_AT_ONCE = 1000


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


def standardised(values: Array) -> Array:
    """Scales each column of [N, features] to a mean of 0 and a deviation of 1."""
    deviation = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(deviation > 0, deviation, 1))


def new_numbers(values: Array, copies: int, random: Generator) -> Array:
    """Moves each value of [N, features] a random part of the way to a near record's."""
    own, partners = near_pairs(standardised(values), copies, random)
    parts = random.random((len(own), values.shape[1]), np.float32)
    return np.asarray(values[own] + parts * (values[partners] - values[own]))


def new_cells(cells: Array, numbers: Array, points: Array, copies: int, random: Generator) -> Array:
    """Does the same for a table. Where either cell is no number, one of the two is taken."""
    own, partners = near_pairs(standardised(points), copies, random)
    parts = random.random((len(own), cells.shape[1]))
    moved = numbers[own] + parts * (numbers[partners] - numbers[own])
    is_whole = (np.nan_to_num(numbers) % 1 == 0).all(axis=0)
    moved[:, is_whole] = moved[:, is_whole].round()
    chosen = np.where(parts < 0.5, cells[own], cells[partners])
    return np.where(np.isnan(moved), chosen, moved.astype(object))
