"""Asks a live model a few stored queries again, before its new replies are mixed with old ones."""

from collections.abc import Callable

import numpy as np

from leakgauge.targets.base import Description, Reply
from leakgauge_models.common import Array, joined

_OF_EACH_END = 8
# Of the mean relative change. Half precision rounds a row by its batch, and stays below this.
_TOLERANCE, _TIMES_THE_NOISE = 0.005, 3
# A search's late probes lie on the boundary, where rounding alone can turn a label.
_LATE_FLIPS = 3


class Recheck:
    """The first and the latest of the stored replies that a command has used."""

    def __init__(self) -> None:
        self.is_done = False
        self._ends: dict[str, tuple[tuple[Array, Array], tuple[Array, Array]]] = {}

    def offer(self, endpoint: str, inputs: Array, replies: Array) -> None:
        """Notes stored replies to the leading rows."""
        given = inputs[: len(replies)], replies
        first, latest = self._ends.get(endpoint) or ((inputs[:0], replies[:0]),) * 2
        room = _OF_EACH_END - len(first[0])
        x, y = (joined([old, new[:room]]) for old, new in zip(first, given, strict=True))
        late_x, late_y = (
            joined([old, new[room:][-_OF_EACH_END:]])[-_OF_EACH_END:]
            for old, new in zip(latest, given, strict=True)
        )
        self._ends[endpoint] = (x, y), (late_x, late_y)

    @property
    def is_due(self) -> bool:
        return not self.is_done and bool(self._endpoint)

    @property
    def _endpoint(self) -> str:
        return next((name for name in ("score", "label") if name in self._ends), "")

    def finds_a_change(self, ask: Callable[[str, Array], Reply], said: Description) -> bool:
        """Asks once, and again if the replies differ, to tell a new model from a noisy one."""
        endpoint, ends = self._endpoint, self._ends[self._endpoint]
        inputs, stored = map(joined, zip(*ends, strict=True))
        (now,) = ask(endpoint, inputs)
        if (change := _change(endpoint, said, stored, now)) < 1:
            return False
        (again,) = ask(endpoint, inputs)
        if len(again) < len(now):
            return said.disclosure.noise == 0
        return change >= 1 + _TIMES_THE_NOISE * _change(endpoint, said, now, again)


def _change(endpoint: str, said: Description, before: Array, after: Array) -> float:
    """How far the leading rows' replies differ, where 1 is more than rounding explains."""
    before, after = before[: len(after)], after[: len(before)]
    if not len(after):
        return 0
    if endpoint == "label":
        flips = before != after
        return float(flips[:_OF_EACH_END].sum() + flips[_OF_EACH_END:].sum() / _LATE_FLIPS)
    if said.spec.is_language_model:
        return float(said.spec.task.differences(before, after).mean() / _TOLERANCE)
    before, after = before.astype(float), after.astype(float)
    if not said.spec.classes:
        scale = before.std() + np.abs(before).mean() / 100 or 1.0
        return float(np.abs(before - after).mean() / scale / _TOLERANCE)
    before, after = (np.log(np.maximum(each, said.disclosure.floor)) for each in (before, after))
    return float((np.abs(before - after) / (1 - np.maximum(before, after))).mean() / _TOLERANCE)
