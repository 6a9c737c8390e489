"""Score replies that a run has paid for, which a later run may use in place of queries."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_digest

from leakgauge.targets.base import Description
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.storage import read_arrays, write_arrays

REPLIES_FILE = "replies.safetensors"
_KEY_BYTES = 16


class ReplyCache:
    def __init__(self, description: Description, earlier_runs: Sequence[Path] = ()) -> None:
        self._answers, self._classes = description.answers, len(description.spec.classes)
        self.earlier: dict[bytes, Array] = {}
        self.reused = 0
        self._keys: list[bytes] = []
        self._replies: list[Array] = []
        for run in earlier_runs:
            self._read(run)

    def score(self, target: BudgetedTarget, inputs: Array, together: int) -> tuple[Array, Array]:
        """Replies to the leading rows, and a mask of those that cost a query.

        A group of `together` rows is not begun unless all of it can be paid for.
        """
        keys = [xxh3_128_digest(row) for row in target.description.spec.kind.fingerprints(inputs)]
        new = np.array([key not in self.earlier for key in keys])
        affordable = (new.reshape(-1, together).sum(axis=1).cumsum() <= target.remaining).sum()
        wanted = np.flatnonzero(new[: affordable * together])
        (fresh,) = target.ask("score", inputs[wanted])
        count = affordable * together if len(fresh) == len(wanted) else wanted[len(fresh)]
        new, replies = new[:count], np.empty((count, self._classes), np.float32)
        replies[new] = fresh
        for row in np.flatnonzero(~new):
            replies[row] = self.earlier[keys[row]]
            self.reused += 1
        self._keys.append(b"".join(keys[:count]))
        self._replies.append(replies)
        return replies, new

    def write(self, run: Path) -> None:
        (run / REPLIES_FILE).unlink(missing_ok=True)
        if self._replies:
            keys = np.frombuffer(b"".join(self._keys), np.uint8).reshape(-1, _KEY_BYTES)
            arrays = {"keys": keys, "replies": np.concatenate(self._replies)}
            write_arrays(run / REPLIES_FILE, arrays, answers=self._answers)

    def _read(self, run: Path) -> None:
        if not (run / REPLIES_FILE).exists():
            raise LeakgaugeError(
                f"{run} has no replies to reuse. Give a run of a one-query method, such as lira."
            )
        arrays, metadata = read_arrays(run / REPLIES_FILE)
        if metadata["answers"] != self._answers:
            raise LeakgaugeError(f"{run} queried another model or policy. Leave out --reuse.")
        self.earlier.update(zip(map(bytes, arrays["keys"]), arrays["replies"], strict=True))
