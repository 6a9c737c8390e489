"""HopSkipJump (Chen et al.): untargeted, in L2, from labels alone."""

import math
from collections.abc import Generator
from itertools import chain, count, islice
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from leakgauge.searches.base import Feedback, Record, Search, Walk, clipped, distance
from leakgauge.searches.outcomes import MISCLASSIFIED, Ending, SearchOutcome
from leakgauge_models.common import Array
from leakgauge_models.common.settings import AnyCase

_START_TRIES = 100  # to find a misclassified point to start from
_AUXILIARY_TRIES = 10  # of those, the first are records of other classes, and the rest noise
_MAX_HALVINGS = 25
_BLOCK = 100
# The eight signs that each byte stands for.
_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) - 1
# Part of a walk, which returns a point or a direction [d].
Steps = Generator[Array, Feedback, Array]


class HopSkipJump(Search):
    """Walks along the boundary until it is nearer than `rho`. With 0, it runs to the cap."""

    endpoint = "label"
    iterations: int = Field(default=100, ge=1, le=10_000)
    rho: float = Field(default=0.5, ge=0)
    gamma: float = Field(default=1.0, ge=1e-6, le=1000)
    initial_probes: int = Field(default=100, ge=1)
    most_probes: int = Field(default=10_000, ge=1)
    # Random signs point as well as the paper's normal draws, and take a tenth of the time.
    directions: Annotated[Literal["signs", "normal"], AnyCase] = "signs"

    @property
    def widest_block(self) -> int:
        return _BLOCK

    @property
    def trace_length(self) -> int:
        return self.iterations

    def max_queries(self, dimensions: int) -> int:
        bisections = self._bisections(dimensions)
        probes = sum(map(self._probes, range(1, self.iterations + 1)))
        return (
            1 + _START_TRIES + bisections + probes + self.iterations * (_MAX_HALVINGS + bisections)
        )

    def walk(self, record: Record) -> Walk:
        origin, size = record.origin, len(record.origin)
        if (yield origin[None]).wrong[0]:
            return MISCLASSIFIED
        noise = (record.random.random(size, np.float32) for _ in count())
        starts = chain(islice(record.others, _AUXILIARY_TRIES), noise)
        for far in islice(starts, _START_TRIES):
            if (yield far[None]).wrong[0]:
                break
        else:
            diagonal = math.sqrt(size)
            return SearchOutcome(self.iterations + 1, Ending.NO_START, diagonal, margin=diagonal)
        point = yield from self._project(origin, far)
        trace: list[float] = []
        for t in range(1, self.iterations + 1):
            delta = 0.1 if t == 1 else math.sqrt(size) * self._theta(size) * distance(far, origin)
            normal = yield from self._normal(point, delta, self._probes(t), record.random)
            far = yield from _step(point, normal, distance(point, origin) / math.sqrt(t))
            point = yield from self._project(origin, far)
            trace.append(distance(point, origin))
            if trace[-1] < self.rho:
                return SearchOutcome(t, Ending.SUCCEEDED, trace[-1], trace)
        return SearchOutcome(
            self.iterations + 1, Ending.CAPPED, trace[-1], trace, trace[-1] - self.rho
        )

    def _theta(self, dimensions: int) -> float:
        """θ = γ · d^(−3/2), the precision to which the boundary is found."""
        return float(self.gamma * dimensions**-1.5)

    def _bisections(self, dimensions: int) -> int:
        return max(1, math.ceil(-math.log2(self._theta(dimensions))))

    def _probes(self, t: int) -> int:
        """B_t = B_0 · √t, the probes that estimate the normal at iteration t."""
        return min(int(self.initial_probes * math.sqrt(t)), self.most_probes)

    def _offsets(self, rows: int, size: int, length: float, random: np.random.Generator) -> Array:
        """Random offsets [rows, size] of this length."""
        if self.directions == "normal":
            block = random.standard_normal((rows, size), np.float32)
            block *= length / np.sqrt(np.einsum("ij,ij->i", block, block))[:, None]
            return block
        drawn = np.frombuffer(random.bytes(math.ceil(rows * size / 8)), np.uint8)
        signs = (_SIGNS * np.float32(length / math.sqrt(size))).take(drawn, axis=0)
        return signs.reshape(-1)[: rows * size].reshape(rows, size)

    def _project(self, origin: Array, far: Array) -> Steps:
        """The misclassified end of a bisection between the record and `far`."""
        right, wrong, found = 0.0, 1.0, far
        for _ in range(self._bisections(len(origin))):
            share = (right + wrong) / 2
            middle = clipped(origin + share * (far - origin))
            if (yield middle[None]).wrong[0]:
                wrong, found = share, middle
            else:
                right = share
        return found

    def _normal(
        self, point: Array, delta: float, probes: int, random: np.random.Generator
    ) -> Steps:
        """The boundary's unit normal [d] at `point`: the direction of mean((s − s̄)·e).

        Each e is a random offset of length δ, and s is 1 if `point` + e is misclassified, else −1.
        The mean comes from running sums, so that no block of probes need be kept.
        """
        sum_e, sum_se, sum_s = np.zeros(len(point)), np.zeros(len(point)), 0.0
        for start in range(0, probes, _BLOCK):
            block = self._offsets(min(_BLOCK, probes - start), len(point), delta, random)
            block += point
            block.clip(0, 1, out=block)
            signs = np.where((yield block).wrong, 1, -1).astype(np.float32)
            # The real displacement. Dividing it by δ would cancel in the normalisation.
            block -= point
            sum_e += block.sum(axis=0)
            sum_se += signs @ block
            sum_s += float(signs.sum())
        # If every s is the same, taking s̄ away would leave nothing.
        normal = sum_se if abs(sum_s) == probes else sum_se - sum_s / probes * sum_e
        unit: Array = normal / max(float(np.linalg.norm(normal)), 1e-30)
        return unit.astype(np.float32)


def _step(point: Array, normal: Array, length: float) -> Steps:
    """The longest of `length`, its half and so on that stays misclassified; else `point`."""
    for halvings in range(_MAX_HALVINGS):
        trial = clipped(point + length / 2**halvings * normal)
        if (yield trial[None]).wrong[0]:
            return trial
    return point
