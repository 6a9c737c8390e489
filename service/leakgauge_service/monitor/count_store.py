"""Where counts are kept: in memory, in the log for a restart, and in Redis for replicas."""

import logging
import sqlite3
import threading
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from leakgauge_models.common import Array, digest
from leakgauge_service.log.query_log import Entry, QueryLog
from leakgauge_service.monitor.counts import Counts
from leakgauge_service.refusals import Outcome, Refusal

if TYPE_CHECKING:
    from redis import Redis

logger = logging.getLogger(__name__)
MAX_CLIENTS = 1000  # in memory
ALL_CLIENTS = "_all"  # which no client can be named
_BLOCKED = "leakgauge:blocked"
_EXPOSED = "leakgauge:exposed"  # a sorted set of clients, by their members exposed
_FIRST_MODEL = "leakgauge:first-model"


class Step(Protocol):
    def __call__(self, own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
        """Changes the counts, and gives those of the `unseen` records that it has counted.

        `own` are one client's counts, and `pooled` are those of all clients together. `unseen` are
        the request's records that the client had not matched before. If another replica changed
        the counts meanwhile, the step is called again with that one's.
        """


@dataclass
class _Kept:
    """This replica's copy of one client's counts, and of the records that it has matched."""

    counts: Counts
    matched: set[int]


class _Names(NamedTuple):
    """What each record is called where it is written down as matched."""

    shared: "array[int]"  # among replicas: its hash, with a salt
    logged: "array[int]"  # that under the log's key


class _StepResult(NamedTuple):
    own: Counts
    pooled: Counts
    counted: Collection[int]


class CountStore:
    """Each client's counts, and the records that it has matched, by their place in `hashes`.

    Redis has the last word. Each replica's own copy serves while Redis is away, or has lost some.
    With the records' `risks`, it also keeps every client's members exposed at hand.

    A record stays matched only for one `model`. It counts once more for a client when the block on
    training records comes into force, which is possible only where the service `can_block`.
    """

    def __init__(
        self,
        log: QueryLog,
        hashes: Array,
        redis: "Redis | None" = None,
        risks: Sequence[float] | None = None,
        model: str = "",
        can_block: bool = False,
    ) -> None:
        self._log = log
        self._redis = redis
        self._is_away = False
        # The last stands for no record, so that there is always something to write.
        self._hashes = np.append(hashes, np.uint64(0))
        self._nobody = len(hashes)
        # Stored names may have no salt. Those belong to the first model that can block with them.
        self._first_in_log = log.first_model(model, keep=can_block)
        self._first_in_redis = self._first_in_log if can_block else None
        with self._reaching(needs_redis=False) as reached:
            if reached is not None and can_block:
                reached.setnx(_FIRST_MODEL, self._first_in_log)
                first: Any = reached.get(_FIRST_MODEL)
                self._first_in_redis = first.decode()
        self._names = self._names_for(model)
        self._clients: OrderedDict[str, _Kept] = OrderedDict()
        self._pooled = Counts.read(log.counts_of(ALL_CLIENTS)[0])
        self._blocks = {name: Counts.read(text) for name, text in log.blocked_counts()}
        self._has_risks = risks is not None
        self._lock = threading.Lock()
        self._exposed: dict[str, float] = {}
        # At least the part of all clients' members exposed that is from earlier models.
        self.earlier_exposure = 0.0
        if risks is not None:
            self._read_exposure(risks)

    def count_for(self, model: str) -> None:
        """Goes on for another model, for which each record counts again."""
        self._names = self._names_for(model)
        self.earlier_exposure = sum(self.members_exposed().values())

    def update(
        self,
        entry: Entry,
        client: str,
        records: list[int],
        step: Step,
        needs_redis: bool,
        is_under_block: bool = False,
    ) -> None:
        """Takes a step, and puts what the log must keep in `entry`.

        With `needs_redis`, it is refused while Redis is away. Otherwise it is counted here alone.
        `is_under_block` says that the block on training records is in force for this client.
        """
        names = self._names[is_under_block]
        with self._lock:
            kept = self._kept(client)
            unseen = {record for record in records if names.logged[record] not in kept.matched}
            unseen.discard(self._nobody)
            result = None
            if self._redis is not None:
                with self._reaching(needs_redis) as redis:
                    if redis is not None:
                        result = self._shared_step(
                            redis, client, kept, records, names, unseen, step
                        )
            if result is None:
                result = self._local_step(client, kept, unseen, step)
            self._keep(client, result.own)
            self._pooled = result.pooled
            entry.counts = {client: str(result.own), ALL_CLIENTS: str(result.pooled)}
            if records:
                entry.first_matches = self._named(result.counted, names.logged)
                kept.matched.update(entry.first_matches)

    def forget(self, client: str) -> None:
        """Goes back to what the log has, after it could not be written."""
        with self._lock:
            self._clients.pop(client, None)
            self._exposed.pop(client, None)
            with suppress(sqlite3.Error):
                self._keep(client, self._kept(client).counts)

    def block_of(self, client: str) -> str:
        """Returns the rule that blocked a client, as far as this replica has heard, or ""."""
        if client in self._blocks and self._redis is not None:
            with self._lock:
                self._hear_of([client])
        counts = self._blocks.get(client)
        return "" if counts is None else counts.blocked_by

    def blocks(self) -> dict[str, Counts]:
        """Returns the counts of the clients that are blocked, or would have been.

        It asks Redis, even if that was away.
        """
        if self._redis is not None and self._is_away:
            with suppress(self._error):
                self._is_away = not self._redis.ping()
        with self._lock:
            with self._reaching(needs_redis=False) as redis:
                if redis is not None:
                    if self._first_in_redis is not None:  # in case Redis has lost it
                        redis.setnx(_FIRST_MODEL, self._first_in_redis)
                    listed: Any = redis.smembers(_BLOCKED)
                    clients = set(self._blocks) | {name.decode() for name in listed}
                    self._hear_of(list(clients))
            # Copies, since a later request changes a client's counts in place.
            return {client: copy(counts) for client, counts in self._blocks.items()}

    def members_exposed(self) -> dict[str, float]:
        """Returns each client's members exposed, also through the other replicas."""
        with self._lock:
            with self._reaching(needs_redis=False) as redis:
                if redis is not None:
                    listed: Any = redis.zrange(_EXPOSED, 0, -1, withscores=True)
                    for name, total in listed:
                        self._raise_exposure(name.decode(), total)
            return dict(self._exposed)

    def _names_for(self, model: str) -> dict[bool, _Names]:
        """Gives the records' names for a model, by whether a client is under the block."""

        def named(shared_salt: int, logged_salt: int) -> _Names:
            shared = self._hashes ^ np.uint64(shared_salt)
            logged = self._log.fingerprints((self._hashes ^ np.uint64(logged_salt))[:, None])
            return _Names(array("Q", shared.tobytes()), array("q", logged))

        # Both are needed with the block off too, to weigh what was matched while it was on.
        watched = _salt(model, "watched")
        blockable = _salt(model, "under the block")
        return {
            False: named(watched, watched),
            True: named(
                shared_salt=0 if model == self._first_in_redis else blockable,
                logged_salt=0 if model == self._first_in_log else blockable,
            ),
        }

    def _read_exposure(self, risks: Sequence[float]) -> None:
        """Reads each client's members exposed from the log.

        A record that was matched before there were risks never is a first match again. So a total
        is at least the sum of the risks of all that the client has matched with this model.
        """
        risk_by_name: dict[int, float] = {}
        for names in self._names.values():
            risk_by_name.update(zip(names.logged, risks, strict=True))
        sums: defaultdict[str, float] = defaultdict(float)
        for client, name in self._log.all_matched():
            sums[client] += risk_by_name.get(name, 0.0)
        self._exposed = {
            client: max(Counts.read(text).members_exposed, round(sums[client], 3))
            for client, text in self._log.all_counts()
            if client != ALL_CLIENTS
        }
        totals = self.members_exposed()
        self.earlier_exposure = round(sum(totals.values()) - sum(sums.values()), 3)

    def _raise_exposure(self, client: str, total: float) -> None:
        self._exposed[client] = max(total, self._exposed.get(client, 0.0))

    def _restore_exposure(self, client: str, counts: Counts) -> None:
        """Keeps a client's members exposed from falling, though Redis was away."""
        counts.members_exposed = max(counts.members_exposed, self._exposed.get(client, 0.0))

    def _kept(self, client: str) -> _Kept:
        if client not in self._clients:
            text, matched = self._log.counts_of(client)
            self._clients[client] = _Kept(Counts.read(text), matched)
            if len(self._clients) > MAX_CLIENTS:
                self._clients.popitem(last=False)
        self._clients.move_to_end(client)
        return self._clients[client]

    def _keep(self, client: str, counts: Counts) -> None:
        self._kept(client).counts = counts
        if self._has_risks:
            self._raise_exposure(client, counts.members_exposed)
        self._blocks.pop(client, None)
        if counts.is_listed:
            self._blocks[client] = counts

    def _named(self, records: Collection[int], names: "array[int]") -> list[int]:
        """Names the records to write down. It is never empty, so that a match adds no write."""
        return [names[record] for record in records or [self._nobody]]

    def _local_step(self, client: str, kept: _Kept, unseen: set[int], step: Step) -> _StepResult:
        self._restore_exposure(client, kept.counts)
        return _StepResult(kept.counts, self._pooled, step(kept.counts, self._pooled, unseen))

    def _shared_step(
        self,
        redis: Any,
        client: str,
        kept: _Kept,
        records: list[int],
        names: _Names,
        unseen: set[int],
        step: Step,
    ) -> _StepResult:
        """Takes a step through the counts in Redis, in a transaction that is retried."""
        own_key = _key(client)
        pooled_key = _key(ALL_CLIENTS)
        matched_key = f"leakgauge:matched:{client}"

        def attempt(pipe: Any) -> _StepResult:
            own_text, pooled_text = pipe.mget([own_key, pooled_key])
            # An attempt may fail, so it never changes this replica's own counts.
            own = Counts.read(own_text or str(kept.counts))
            pooled = Counts.read(pooled_text or str(self._pooled))
            self._restore_exposure(client, own)
            own.restore_block(kept.counts)
            seen: Iterable[int] = ()
            if records:
                asked = [names.shared[record] for record in records]
                seen = compress(records, pipe.smismember(matched_key, asked))
            counted = step(own, pooled, unseen.difference(seen))

            pipe.multi()
            pipe.mset({own_key: str(own), pooled_key: str(pooled)})
            if self._has_risks:
                pipe.zadd(_EXPOSED, {client: own.members_exposed}, gt=True)
            if own.is_listed:
                pipe.sadd(_BLOCKED, client)
            else:
                pipe.srem(_BLOCKED, client)
            if records:
                pipe.sadd(matched_key, *self._named(counted, names.shared))
            return _StepResult(own, pooled, counted)

        result: _StepResult = redis.transaction(
            attempt, own_key, pooled_key, value_from_callable=True
        )
        return result

    def _hear_of(self, clients: list[str]) -> None:
        """Takes these clients' counts from Redis, and gives it back the blocks that it has lost."""
        with self._reaching(needs_redis=False) as redis:
            if redis is None or not clients:
                return
            texts: Any = redis.mget([_key(client) for client in clients])
            for client, text in zip(clients, texts, strict=True):
                counts = Counts.read(text)
                kept = self._kept(client)
                if text is None or counts.restore_block(kept.counts):
                    names = self._names[False]
                    counts = self._shared_step(redis, client, kept, [], names, set(), _no_step).own
                self._keep(client, counts)

    @property
    def _error(self) -> type[Exception]:
        from redis import RedisError

        return RedisError

    @contextmanager
    def _reaching(self, needs_redis: bool) -> Iterator["Redis | None"]:
        """Yields Redis, unless it is away: a request should not wait for it a second time."""
        if self._redis is None:
            yield None
            return
        try:
            yield None if self._is_away else self._redis
        except self._error as error:
            logger.error("Redis is away, so the monitor counts here alone: %s", error)
            self._is_away = True
        if needs_redis and self._is_away:
            raise Refusal(Outcome.LIMITS_AWAY, "the limits cannot be checked")


def _no_step(own: Counts, pooled: Counts, unseen: set[int]) -> Collection[int]:
    return ()


def _salt(model: str, use: str) -> int:
    return int(digest(model, use)[:16], 16)


def _key(client: str) -> str:
    return f"leakgauge:counts:{client}"
