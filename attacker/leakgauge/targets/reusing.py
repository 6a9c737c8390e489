"""A target whose Score replies are bought once and then kept."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_digest

from leakgauge.targets.base import (
    Description,
    Exposure,
    NotObserved,
    Pending,
    Reply,
    Target,
    Traffic,
)
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.storage import FORMAT, require_known_format
from leakgauge_models.data import Dataset


@contextmanager
def reply_store(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as store:
            require_known_format(store.execute("PRAGMA user_version").fetchone()[0] or FORMAT, path)
            if store.execute("SELECT 1 FROM sqlite_schema WHERE name != 'replies'").fetchone():
                raise LeakgaugeError(f"{path} is not from a study. Choose another --work.")
            store.executescript(
                f"PRAGMA user_version = {FORMAT}; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = NORMAL; CREATE TABLE IF NOT EXISTS replies"
                " (query BLOB PRIMARY KEY, reply BLOB, seconds REAL) WITHOUT ROWID"
            )
            yield store
    except sqlite3.Error as error:
        raise LeakgaugeError(f"Cannot use {path}: {error}. Delete it to ask afresh.") from None


class ReusingTarget:
    """A run through it is still charged every query, and the time that each first took."""

    def __init__(self, target: Target, store: sqlite3.Connection) -> None:
        self._target, self._store = target, store
        self._description = target.describe()
        self._prefix = bytes.fromhex(self._description.answers)
        self._reused = False

    def describe(self, like: Dataset | None = None) -> Description:
        return self._description

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        if endpoint != "score":
            return self._target.request(endpoint, inputs, labels, traffic)
        return lambda: self._score(np.ascontiguousarray(inputs), traffic)

    def exposure(self, run: str) -> Exposure:
        if self._reused:
            raise NotObserved("stored replies were reused, so the service saw only part of the run")
        return self._target.exposure(run)

    def _score(self, inputs: Array, traffic: Traffic) -> Reply:
        keys = [
            self._prefix + xxh3_128_digest(row)
            for row in self._description.spec.kind.fingerprints(inputs)
        ]
        lookup = "SELECT reply, seconds FROM replies WHERE query = ?"
        kept = [self._store.execute(lookup, [key]).fetchone() for key in keys]
        traffic.seconds_reused += sum(found[1] for found in kept if found)
        self._reused |= any(kept)
        if missing := [row for row, found in enumerate(kept) if not found]:
            started = time.perf_counter()
            (bought,) = self._target.request("score", inputs[missing], None, traffic)()
            seconds = (time.perf_counter() - started) / len(missing)
            for row, reply in zip(missing, bought, strict=True):
                kept[row] = reply.tobytes(), seconds
            with self._store:
                new = [(keys[row], *kept[row]) for row in missing]
                self._store.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", new)
        return (np.stack([np.frombuffer(reply, "<f4") for reply, _ in kept]),)
