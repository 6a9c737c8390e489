"""How near a query must come to a record to match it.

The monitor sets its radii with this, and so does an attacker that aims a disguise at the monitor.
Points are rows of an `Embedding`.
"""

import math

import numpy as np

from leakgauge_models.common import Array, rng_for
from leakgauge_models.inputs.tails import distance_for

MIN_ORDINARY = 100
NEIGHBOURS = 4  # a record's radius is a share of its mean distance to so many ordinary records
MATCH_AIM = 0.003  # the share of ordinary queries that are to match nearly
_MAX_ORDINARY = 4096
# Past this radius, plain photographs match one another, which too few pairs are there to show.
MAX_RADIUS = 0.4
# For more training records than this, that radius shrinks as their number's fourth root.
_AT_SIZE = 2**13
_POWER = 4
_MAX_POINTS_WITHOUT_FAISS = 2**14
_PAIRS_AT_ONCE = 2**19


def ordinary_rows(count: int) -> Array:
    """Which of so many ordinary records are used."""
    return rng_for(0, "ordinary").permutation(count)[:_MAX_ORDINARY]


def public_size(count: int) -> int:
    """A training set's size, rounded up to a power of two so that no one record changes it."""
    return 1 << (count - 1).bit_length()


def nearest(points: Array, others: Array, count: int) -> tuple[Array, Array]:
    """Returns the distances to each point's nearest others, and their rows, [points, count]."""
    if len(points) > _MAX_POINTS_WITHOUT_FAISS:
        import faiss

        squares, rows = faiss.knn(points, others, count)
        return np.sqrt(squares.clip(0)), rows
    found = []
    lengths = np.vecdot(others, others)
    for part in np.array_split(points, math.ceil(len(points) * len(others) / _PAIRS_AT_ONCE)):
        found.append(np.argpartition(lengths - 2 * part @ others.T, count - 1, axis=1)[:, :count])
    rows = np.concatenate(found)
    distances = np.linalg.norm(points[:, None] - others[rows], axis=2)
    order = np.argsort(distances, axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def radii_of(distances: Array, radius: float) -> Array:
    """Each point's own radius, from the distances to its nearest ordinary records, in order."""
    return np.asarray(radius * distances[:, :NEIGHBOURS].mean(axis=1))


def neighbour_ratios(distances: Array) -> Array:
    """Lets each of a point's nearest ordinary records play a query.

    Returns its distance to the point, over the mean distance of the other neighbours.
    """
    others = (distances.sum(axis=1, keepdims=True) - distances) / NEIGHBOURS
    return np.asarray(distances / np.maximum(others, 1e-12))


def radius_for(ordinary: Array, size: int) -> float | None:
    """Lets ordinary records play the training set, and scales the result to `size` of them."""
    if len(ordinary) < MIN_ORDINARY // 2:
        return None
    distances, _ = nearest(ordinary, ordinary, NEIGHBOURS + 2)
    ratios = neighbour_ratios(distances[:, 1:])  # a record's nearest is itself
    ratios = ratios[ratios > 1e-4]
    if len(ratios) < MIN_ORDINARY:
        return None
    most = MAX_RADIUS * math.pow(min(1, _AT_SIZE / size), 1 / _POWER)
    return min(most, distance_for(ratios, MATCH_AIM * len(ordinary) ** 2 / size))
