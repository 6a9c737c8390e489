"""Score replies that were paid for, which a later run may use in place of queries."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Self

import numpy as np
from xxhash import xxh3_128_digest

from leakgauge.targets.base import Description
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge.targets.recheck import Recheck
from leakgauge_models.common import Array, LeakgaugeError, joined, stacked
from leakgauge_models.common.storage import FORMAT, database, read_arrays, write_arrays

REPLIES_FILE = "replies.safetensors"
_KEY_BYTES = 16


class ReplyCache:
    """One run's view of the stored replies of a model and policy, and its record of its own.

    A stored reply is free, as under --reuse, unless the run is `charged` as if it were alone.
    """

    def __init__(self, description: Description, charged: bool = False) -> None:
        self._answers, self._kind = description.answers, description.spec.kind
        self.charged, self.reused = charged, 0
        self.recheck = Recheck()
        self._stored: dict[bytes, tuple[Array, float]] = {}  # each with the seconds that it took
        self._new: list[tuple[list[bytes], Array, float]] = []
        self._asked = Counter[bytes]()
        self._keys: list[bytes] = []
        self._replies: list[Array] = []

    @property
    def size(self) -> int:
        return len(self._stored)

    def score(self, target: BudgetedTarget, inputs: Array, together: int) -> tuple[Array, Array]:
        """Replies to the leading rows, and a mask of those that count as a query."""
        # A group of `together` rows is not begun unless all of it can be paid for.
        hashes = [xxh3_128_digest(row) for row in self._kind.fingerprints(inputs)]
        keys = self._numbered(hashes, self._asked)
        new = np.array([key not in self._stored for key in keys])
        costs = (new | self.charged).reshape(-1, together).sum(axis=1)
        count = (costs.cumsum() <= target.remaining).sum() * together
        wanted, started = np.flatnonzero(new[:count]), time.perf_counter()
        target.queries += int(count - len(wanted)) * self.charged
        if not (self.charged or new.all()):
            old = np.flatnonzero(~new)
            self.recheck.offer(
                "score", inputs[old], stacked([self._stored[keys[n]][0] for n in old])
            )
            target.before_request()  # even if nothing is new, since its figures are of this model
        (fresh,) = target.ask("score", inputs[wanted])
        self._new.append(([keys[row] for row in wanted], fresh, time.perf_counter() - started))
        count = count if len(fresh) == len(wanted) else wanted[len(fresh)]
        new, replies = new[:count], fresh
        if len(old := np.flatnonzero(~new)):
            stored, seconds = zip(*(self._stored[keys[row]] for row in old), strict=True)
            replies = joined([fresh, stacked(stored)])[np.argsort(np.r_[np.flatnonzero(new), old])]
            target.traffic.seconds_reused += sum(seconds)
            self.reused += len(old)
            if self.charged:
                target.count_tokens(replies[old])
        self._keys.append(b"".join(hashes[:count]))
        self._replies.append(replies)
        return replies, new | self.charged

    def stored(self, inputs: Array) -> tuple[Array, list[Array]]:
        """A mask of the rows that have a reply here, and those replies. Nothing is asked."""
        found = [self._stored.get(xxh3_128_digest(row)) for row in self._kind.fingerprints(inputs)]
        return np.array([bool(each) for each in found]), [each[0] for each in found if each]

    def _numbered(self, hashes: list[bytes], seen: Counter[bytes]) -> list[bytes]:
        """Gives a repeated input a key of its own, since a run that is alone sends it again."""
        if not self.charged:
            return hashes
        keys = []
        for each in hashes:
            keys.append(each + str(seen[each] or "").encode())
            seen[each] += 1
        return keys

    def read_run(self, run: Path) -> Self:
        """Adds the replies that a run stored in its folder."""
        if not (run / REPLIES_FILE).exists():
            raise LeakgaugeError(
                f"{run} has no replies to reuse. Give a run of a one-query method, such as lira."
            )
        arrays, metadata = read_arrays(run / REPLIES_FILE)
        if metadata["answers"] != self._answers:
            raise LeakgaugeError(f"{run} queried another model or policy. Leave out --reuse.")
        keys = self._numbered([*map(bytes, arrays["keys"])], Counter())
        self._stored.update(zip(keys, zip(arrays["replies"], repeat(0.0)), strict=True))
        return self

    def write_run(self, run: Path) -> None:
        """Stores all of this run's replies in its folder."""
        (run / REPLIES_FILE).unlink(missing_ok=True)
        if self._replies:
            keys = np.frombuffer(b"".join(self._keys), np.uint8).reshape(-1, _KEY_BYTES)
            arrays = {"keys": keys, "replies": joined(self._replies)}
            write_arrays(run / REPLIES_FILE, arrays, answers=self._answers)

    @contextmanager
    def shared(self, path: Path) -> Iterator[None]:
        """Adds the replies in a study's database, and then stores the block's new ones there."""
        prefix = bytes.fromhex(self._answers)
        with database(path, "Delete it to ask afresh") as store:
            if store.execute("SELECT 1 FROM sqlite_schema WHERE name != 'replies'").fetchone():
                raise LeakgaugeError(f"{path} is not from a study. Choose another --work.")
            store.executescript(
                f"PRAGMA user_version = {FORMAT}; CREATE TABLE IF NOT EXISTS replies"
                " (query BLOB PRIMARY KEY, reply BLOB, seconds REAL) WITHOUT ROWID"
            )
            ours = "SELECT * FROM replies WHERE query BETWEEN ? AND ?"
            for key, reply, seconds in store.execute(ours, (prefix, prefix + b"\xff" * 32)):
                self._stored[key.removeprefix(prefix)] = np.frombuffer(reply, "<f4"), seconds
            yield
            rows = (
                (prefix + key, reply.tobytes(), seconds / len(keys))
                for keys, replies, seconds in self._new
                for key, reply in zip(keys, replies, strict=True)
            )
            store.execute("BEGIN")
            store.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", rows)
            store.commit()
