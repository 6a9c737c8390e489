"""SimBA (Guo et al.): greedy steps along random DCT directions, from scores."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice

import numpy as np
from pydantic import Field
from scipy.fft import idct

from leakgauge.searches.base import Record, Search, Walk, clipped, distance
from leakgauge.searches.outcomes import MISCLASSIFIED, Ending, SearchOutcome
from leakgauge_models.common import Array

_MAX_KEPT_PIXELS = 4096


class SimBA(Search):
    """Tries −ε and then +ε along each direction, and keeps a step that lowers the confidence."""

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
        steps = islice(self._steps(record), self.iterations)
        for count, (channel, step) in enumerate(steps, start=1):
            for move in (np.subtract, np.add):
                trial = point.copy()
                move(trial[0, channel], step, out=trial[0, channel])
                seen = yield clipped(trial)
                if seen.wrong[0]:
                    return SearchOutcome(
                        count, Ending.SUCCEEDED, distance(clipped(trial), record.origin)
                    )
                if seen.confidence[0] < lowest:
                    point, lowest = trial, seen.confidence[0]
                    break
        return SearchOutcome(
            self.iterations + 1,
            Ending.CAPPED,
            distance(clipped(point), record.origin),
            margin=lowest,
        )

    def _steps(self, record: Record) -> Iterator[tuple[slice, Array]]:
        """A channel and ε times a direction in it, in random order. All used, they start again."""
        channels, height, width = record.grid
        tall, wide = min(height, self.frequencies), min(width, self.frequencies)
        pixels = height * width
        step = _kept_step if pixels <= _MAX_KEPT_PIXELS else _step
        while True:
            count = channels * tall * wide
            for index in record.random.permutation(count)[: self.iterations].copy():
                channel, frequency = divmod(int(index), tall * wide)
                place = slice(channel * pixels, (channel + 1) * pixels)
                down, across = divmod(frequency, wide)
                yield place, step(height, width, down, across, self.epsilon)


def _step(height: int, width: int, down: int, across: int, epsilon: float) -> Array:
    """ε times the image of one pair of frequencies, [height · width]."""
    return np.outer(_basis(height)[down] * np.float32(epsilon), _basis(width)[across]).reshape(-1)


_kept_step = lru_cache(maxsize=1024)(_step)


@cache
def _basis(size: int) -> Array:
    """The DCT basis. Row k is the orthonormal inverse DCT of frequency k alone."""
    return np.asarray(idct(np.eye(size), norm="ortho").astype(np.float32))
