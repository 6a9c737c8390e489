"""Where counts are kept: in memory, in the log for a restart, and in Redis for replicas."""

import logging
import sqlite3
import threading
from array import array
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from leakgauge_models.common import Array
from leakgauge_service.log.query_log import Entry, QueryLog
from leakgauge_service.monitor.counts import Counts
from leakgauge_service.refusals import Outcome, Refusal

if TYPE_CHECKING:
    from redis import Redis

logger = logging.getLogger(__name__)
MAX_CLIENTS = 1000  # in memory
ALL_CLIENTS = "_all"  # which no client can be named
_BLOCKED = "leakgauge:blocked"


class Step(Protocol):
    def __call__(self, own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
        """Changes the counts, and gives those of the `unseen` records that it has counted.

        Where another replica came between, it is called again with that one's counts.
        """


@dataclass
class _Kept:
    counts: str | None
    matched: set[int]


class CountStore:
    """Each client's counts, and the records that it has matched, by their place in `hashes`.

    Redis has the last word. Each replica's own copy serves while Redis is away, or has lost some.
    """

    def __init__(self, log: QueryLog, hashes: Array, redis: "Redis | None" = None) -> None:
        self._log, self._redis, self._is_away = log, redis, False
        # The last stands for no record, so that there is always something to write.
        shared = np.append(hashes, np.uint64(0))
        self._shared_names, self._names = (
            array("Q", shared.tobytes()),
            array("q", log.fingerprints(shared[:, None])),
        )
        self._nobody = len(hashes)
        self._clients: OrderedDict[str, _Kept] = OrderedDict()
        self._pooled = log.counts_of(ALL_CLIENTS)[0]
        self._blocks = {name: Counts.read(text) for name, text in log.blocked_counts()}
        self._lock = threading.Lock()

    def update(self, entry: Entry, client: str, records: list[int], step: Step, sure: bool) -> None:
        """Takes a step, and puts what the log must keep in `entry`.

        With `sure`, it is refused while Redis is away.
        """
        with self._lock:
            kept = self._kept(client)
            unseen = {record for record in records if self._names[record] not in kept.matched}
            unseen.discard(self._nobody)
            taken = None
            if self._redis is not None:
                with self._reaching(sure) as redis:
                    if redis is not None:
                        taken = self._shared_step(redis, client, kept, records, unseen, step)
            if taken is None:
                own, pooled = Counts.read(kept.counts), Counts.read(self._pooled)
                taken = own, pooled, step(own, pooled, unseen)
            own, pooled, counted = taken
            self._keep(client, own)
            self._pooled = str(pooled)
            entry.counts = {client: kept.counts or "", ALL_CLIENTS: self._pooled}
            if records:
                entry.first_matches = [self._names[each] for each in counted or [self._nobody]]
                kept.matched.update(entry.first_matches)

    def forget(self, client: str) -> None:
        """Goes back to what the log has, after it could not be written."""
        with self._lock:
            self._clients.pop(client, None)
            with suppress(sqlite3.Error):
                self._keep(client, Counts.read(self._kept(client).counts))

    def block_of(self, client: str) -> str:
        """The rule that blocked a client, as far as this replica has heard, or ""."""
        if client in self._blocks and self._redis is not None:
            with self._lock:
                self._hear_of([client])
        return block.blocked_by if (block := self._blocks.get(client)) else ""

    def blocks(self) -> dict[str, Counts]:
        """The blocked clients' counts. Asks Redis, even if it was away."""
        if self._redis is not None and self._is_away:
            with suppress(self._error):
                self._is_away = not self._redis.ping()
        with self._lock:
            with self._reaching(False) as redis:
                named: Any = redis.smembers(_BLOCKED) if redis is not None else ()
                self._hear_of([*{*self._blocks, *(name.decode() for name in named)}])
            return dict(self._blocks)

    def _kept(self, client: str) -> _Kept:
        if client not in self._clients:
            self._clients[client] = _Kept(*self._log.counts_of(client))
            if len(self._clients) > MAX_CLIENTS:
                self._clients.popitem(last=False)
        self._clients.move_to_end(client)
        return self._clients[client]

    def _keep(self, client: str, counts: Counts) -> None:
        self._kept(client).counts = str(counts)
        self._blocks.pop(client, None)
        if counts.blocked_by:
            self._blocks[client] = counts

    def _shared_step(
        self,
        redis: Any,
        client: str,
        kept: _Kept,
        records: list[int],
        unseen: set[int],
        step: Step,
    ) -> tuple[Counts, Counts, Collection[int]]:
        keys, matched = (_key(client), _key(ALL_CLIENTS)), f"leakgauge:matched:{client}"

        def attempt(pipe: Any) -> tuple[Counts, Counts, Collection[int]]:
            texts = pipe.mget(keys)
            own, pooled = (
                Counts.read(texts[0] or kept.counts),
                Counts.read(texts[1] or self._pooled),
            )
            own.restored(Counts.read(kept.counts))
            asked = [self._shared_names[each] for each in records]
            seen = compress(records, pipe.smismember(matched, asked) if records else ())
            counted = step(own, pooled, unseen.difference(seen))
            pipe.multi()
            pipe.mset(dict(zip(keys, (str(own), str(pooled)), strict=True)))
            (pipe.sadd if own.blocked_by else pipe.srem)(_BLOCKED, client)
            if records:
                pipe.sadd(
                    matched, *(self._shared_names[each] for each in counted or [self._nobody])
                )
            return own, pooled, counted

        taken: Any = redis.transaction(attempt, *keys, value_from_callable=True)
        return taken  # type: ignore[no-any-return]

    def _hear_of(self, clients: list[str]) -> None:
        """Takes these clients' counts from Redis, and gives it back the blocks that it has lost."""
        with self._reaching(False) as redis:
            texts: Any = redis.mget([*map(_key, clients)]) if redis is not None and clients else ()
            for client, text in zip(clients, texts, strict=False):
                counts, kept = Counts.read(text), self._kept(client)
                if text is None or counts.restored(Counts.read(kept.counts)):
                    counts, *_ = self._shared_step(redis, client, kept, [], set(), _no_step)
                self._keep(client, counts)

    @property
    def _error(self) -> type[Exception]:
        from redis import RedisError

        return RedisError

    @contextmanager
    def _reaching(self, sure: bool) -> Iterator["Redis | None"]:
        """Yields Redis, unless it is away: a request should not wait for it a second time."""
        if self._redis is None:
            yield None
            return
        try:
            yield None if self._is_away else self._redis
        except self._error as error:
            logger.error("Redis is away, so the monitor counts here alone: %s", error)
            self._is_away = True
        if sure and self._is_away:
            raise Refusal(Outcome.LIMITS_AWAY, "the limits cannot be checked")


def _no_step(own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
    return ()


def _key(client: str) -> str:
    return f"leakgauge:counts:{client}"
