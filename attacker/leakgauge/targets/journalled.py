"""A target whose replies are written down as they come, and played back after a crash.

A run's requests follow from its settings and the replies so far. So a run that starts again makes
the same requests in the same order, and only those past the journal's end reach the target.
"""

import json
import sqlite3
import time
from functools import partial

import numpy as np
from safetensors.numpy import load, save
from xxhash import xxh3_128_digest

from leakgauge.targets.base import (
    Description,
    Exposure,
    Pending,
    Refused,
    Reply,
    ReplyLost,
    Target,
    Traffic,
)
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import InputKind

SCHEMA = """
CREATE TABLE requests (
    number INTEGER PRIMARY KEY, digest BLOB NOT NULL, traffic TEXT NOT NULL,
    reply BLOB, seconds REAL
)
"""
_COUNTS = ("requests", "refusals", "bytes_sent", "bytes_received", "seconds_waited")


class JournalledTarget:
    def __init__(self, target: Target, journal: sqlite3.Connection, kind: InputKind) -> None:
        self._target, self._journal, self._kind = target, journal, kind
        (self._stored,) = journal.execute("SELECT COUNT(*) FROM requests").fetchone()
        self._made = 0

    def describe(self, like: Dataset | None = None) -> Description:
        return self._target.describe(like)

    def exposure(self, run: str) -> Exposure:
        return self._target.exposure(run)

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        self._made += 1
        number, digest = self._made, xxh3_128_digest(self._kind.fingerprints(inputs).data)
        if number <= self._stored:
            return partial(self._replay, number, digest, traffic)
        # Written first, so that a request in flight at a crash is known to have been sent.
        self._journal.execute(
            "INSERT INTO requests VALUES (?, ?, ?, NULL, NULL)", (number, digest, _counts(traffic))
        )
        sent, pending = time.perf_counter(), self._target.request(endpoint, inputs, labels, traffic)
        return partial(self._record, number, pending, sent, traffic)

    def _record(self, number: int, pending: Pending, sent: float, traffic: Traffic) -> Reply:
        try:
            reply = pending()
        except Refused:
            self._journal.execute("DELETE FROM requests WHERE number = ?", [number])
            raise
        parts = save({str(place): np.ascontiguousarray(part) for place, part in enumerate(reply)})
        self._journal.execute(
            "UPDATE requests SET traffic = ?, reply = ?, seconds = ? WHERE number = ?",
            (_counts(traffic), parts, time.perf_counter() - sent, number),
        )
        return reply

    def _replay(self, number: int, digest: bytes, traffic: Traffic) -> Reply:
        query = "SELECT digest, traffic, reply, seconds FROM requests WHERE number = ?"
        stored, counts, reply, seconds = self._journal.execute(query, [number]).fetchone()
        if stored != digest:
            raise sqlite3.DataError("its requests are not the ones that this run makes")
        vars(traffic).update(json.loads(counts))
        if reply is None:
            traffic.requests += 1
            raise ReplyLost
        traffic.seconds_reused += seconds
        return tuple(part for _, part in sorted(load(reply).items()))


def _counts(traffic: Traffic) -> str:
    return json.dumps({name: getattr(traffic, name) for name in _COUNTS})
