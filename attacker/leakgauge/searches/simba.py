"""SimBA (Guo et al.): greedy steps along random DCT directions, from scores."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

import numpy as np
from pydantic import Field
from scipy.fft import idct

from leakgauge.searches.base import Record, Search, Walk, clipped, distance
from leakgauge.searches.outcomes import MISCLASSIFIED, Ending, Outcome
from leakgauge_models.common import Array


class SimBA(Search):
    endpoint = "score"
    iterations: int = Field(default=300, ge=1, le=1_000_000)
    epsilon: float = Field(default=0.05, gt=0, le=1000)
    frequencies: int = Field(default=32, ge=1)

    def max_queries(self, dimensions: int) -> int:
        return 1 + 2 * self.iterations

    def walk(self, record: Record) -> Walk:
        # x + IDCT(δ), unclipped. The transform is linear, so δ itself need not be kept.
        point = record.origin[None]
        seen = yield point
        if seen.wrong[0]:
            return MISCLASSIFIED
        lowest = seen.confidence[0]
        for count, step in enumerate(islice(self._steps(record), self.iterations), start=1):
            for move in (np.subtract, np.add):
                trial = move(point, step)
                seen = yield clipped(trial)
                if seen.wrong[0]:
                    return Outcome(count, Ending.SUCCEEDED, distance(clipped(trial), record.origin))
                if seen.confidence[0] < lowest:
                    point, lowest = trial, seen.confidence[0]
                    break
        return Outcome(
            self.iterations + 1,
            Ending.CAPPED,
            distance(clipped(point), record.origin),
            margin=lowest,
        )

    def _steps(self, record: Record) -> Iterator[Array]:
        """ε times each direction [d] in random order. Once all are used, they are used again."""
        channels, height, width = record.grid
        down, across = _basis(height) * np.float32(self.epsilon), _basis(width)
        tall, wide = min(height, self.frequencies), min(width, self.frequencies)
        while True:
            for index in record.random.permutation(channels * tall * wide)[
                : self.iterations
            ].copy():
                channel, frequency = divmod(int(index), tall * wide)
                step = np.zeros((channels, height, width), np.float32)
                np.multiply.outer(
                    down[frequency // wide], across[frequency % wide], out=step[channel]
                )
                yield step.reshape(-1)


@cache
def _basis(size: int) -> Array:
    """The DCT basis. Row k is the orthonormal inverse DCT of frequency k alone."""
    return np.asarray(idct(np.eye(size), norm="ortho").astype(np.float32))
