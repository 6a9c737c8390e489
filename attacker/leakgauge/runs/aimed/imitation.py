"""The monitor as an attacker expects it to be, with other candidates as its ordinary records."""

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.radii import (
    MAX_RADIUS,
    MIN_ORDINARY,
    NEIGHBOURS,
    nearest,
    public_size,
    radii_of,
    radius_for,
)

_ORDINARY = 2000
# The monitor's radius for a record depends on which ordinary records it happens to have, and on
# how many. So the attacker draws sets, each half the size of the last, and takes the most.
_DRAWS = 4
_SAME = 1e-4  # points that are nearer than this are one record
_PAIRS_AT_ONCE = 2**22


class ImitatedMonitor:
    """Embeds records as the monitor does, and guesses the radius that it gives each candidate."""

    def __init__(self, candidates: Dataset, seed: int) -> None:
        self._kind = candidates.kind
        self._seed = seed
        drawn = rng_for(seed, "imitated monitor").permutation(len(candidates))[:_ORDINARY]
        self._embedding = self._kind.embedding(candidates.take(drawn))
        self.alterations = self._kind.alterations(candidates, self._embedding)
        self.points = np.concatenate([self.embed(batch) for batch in candidates.batches(256)])
        # The rows of the ordinary records, which are distinct as the monitor's are.
        self._ordinary = drawn[np.unique(self.points[drawn], axis=0, return_index=True)[1]]
        if len(self._ordinary) < NEIGHBOURS + 2:
            raise LeakgaugeError(
                f"This --disguise needs {NEIGHBOURS + 2} or more distinct candidates."
            )

    def embed(self, inputs: Array) -> Array:
        return self._embedding(self._kind.coarsened(self._kind.fingerprints(inputs)))

    def most_similar(self, points: Array, count: int) -> Array:
        """The rows [points, at most count] of the nearest ordinary records, other than itself."""
        count = min(count, len(self._ordinary) - 1)
        _, places = _nearest_others(points, self.points[self._ordinary], count)
        return np.asarray(self._ordinary[places])

    def radii(self, members: int, match_radius: float | None) -> Array:
        """The radius [N] that each candidate may have, in a training set of so many `members`."""
        random = rng_for(self._seed, "imitated radii")
        radii = np.zeros(len(self.points))
        for halvings in range(_DRAWS):
            count = max(MIN_ORDINARY, len(self._ordinary) // 2**halvings)
            ordinary = self.points[random.permutation(self._ordinary)[:count]]
            radius = match_radius or radius_for(ordinary, public_size(members)) or MAX_RADIUS
            distances, _ = _nearest_others(self.points, ordinary, NEIGHBOURS)
            radii = np.maximum(radii, radii_of(distances, radius))
        return radii

    def matches(self, points: Array, radii: Array) -> Array:
        """A mask of the points that lie within the radius of any candidate."""
        room = (radii**2 - np.vecdot(self.points, self.points)).astype(np.float32)
        parts = np.array_split(points, len(points) * len(self.points) // _PAIRS_AT_ONCE + 1)
        # For a query q and a candidate p, r² − |p − q|² is r² − |p|² + 2 p·q − |q|².
        most = [(room + 2 * part @ self.points.T).max(axis=1) for part in parts]
        return np.asarray(np.concatenate(most) > np.vecdot(points, points))


def _nearest_others(points: Array, others: Array, count: int) -> tuple[Array, Array]:
    """As `nearest`, but a point that is among the others is not its own neighbour."""
    distances, places = nearest(points, others, count + 1)
    is_among = distances[:, :1] < _SAME
    return (
        np.where(is_among, distances[:, 1:], distances[:, :-1]),
        np.where(is_among, places[:, 1:], places[:, :-1]),
    )
