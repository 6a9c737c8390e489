"""Each client's rate limit and quota, counted in queries or in tokens."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache

import limits

from leakgauge_service.config import ClientLimits, Limits
from leakgauge_service.limits.memory import MemoryLimiter
from leakgauge_service.limits.redis import QUERIES, RedisLimiter
from leakgauge_service.refusals import Outcome, Refusal

_parse_rate = cache(limits.parse)
_QUEUE_SECONDS = 5


class Allowances:
    """Charges requests against rates and quotas. Replicas that share a Redis share those too.

    `spent` is what each client had used when the service started, and `replica` is this service's
    name in Redis.
    """

    def __init__(
        self, config: Limits, spent: Mapping[str, int], replica: str, unit: str = QUERIES
    ) -> None:
        self._config = config
        self._unit = unit
        self._spent = Counter(spent)  # at this replica; the log is the authority on it
        self._elsewhere: Counter[str] = Counter()  # at the other replicas, as last heard
        url = config.redis.get_secret_value() if config.redis else None
        self._limiter = RedisLimiter(url, replica, unit) if url else MemoryLimiter()
        self.redis = self._limiter.redis if isinstance(self._limiter, RedisLimiter) else None
        self._lock = threading.Lock()

    def rate(self, client: str) -> limits.RateLimitItem | None:
        rate = self._config.of(client).rate
        return None if rate is None else _parse_rate(rate)

    def quota_remaining(self, client: str) -> int | None:
        """Returns what is left of a client's quota, after asking any Redis. None without one."""
        if self._config.of(client).quota is not None:
            with self._turn():
                self._report(client)
        return self.last_known_quota(client)

    def last_known_quota(self, client: str) -> int | None:
        quota = self._config.of(client).quota
        if quota is None:
            return None
        return self._left_of(quota, client)

    def admit(self, client: str, rows: int) -> None:
        """Charges all of `rows`, or refuses and charges nothing."""
        allowed = self._config.of(client)
        if allowed.rate is None and allowed.quota is None:
            return
        if self.redis is None:
            with self._lock:
                self._charge_rate_within_quota(allowed, client, rows)
                if allowed.quota is not None:
                    self._spent[client] += rows
            return
        with self._turn():
            if allowed.quota is not None:
                self._report(client)
            self._charge_rate_within_quota(allowed, client, rows)
            if allowed.quota is not None:
                # Checked again, since another replica may have spent it meanwhile.
                self._report(client, self._spent[client] + rows, allowed.quota)
                self._require_quota(allowed.quota, client, rows)
                self._spent[client] += rows

    def refund(self, client: str, rows: int) -> None:
        """Gives back quota for rows that were admitted and then not answered."""
        if self._config.of(client).quota is not None:
            with self._lock:
                self._spent[client] -= rows
            with suppress(Refusal):
                self.quota_remaining(client)

    def is_reachable(self) -> bool:
        """Whether the counts can be read now, which they cannot while their Redis is away."""
        try:
            with self._limiter.reached():
                self._limiter.report_all({})
        except Refusal:
            return False
        return True

    def report_all(self) -> None:
        """Puts right a Redis that has lost its data, or that a crash left ahead of the log."""
        with self._turn():
            self._limiter.report_all(self._spent)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Takes the lock, with a bounded wait, so that calls do not pile up behind Redis."""
        if not self._lock.acquire(timeout=_QUEUE_SECONDS):
            raise Refusal(Outcome.LIMITS_AWAY, "the limits cannot be checked")
        try:
            with self._limiter.reached():
                yield
        finally:
            self._lock.release()

    def _report(self, client: str, spent: int | None = None, maximum: int | None = None) -> None:
        """Tells the other replicas what a client has spent here, and learns their total."""
        if spent is None:
            spent = self._spent[client]
        if elsewhere := self._limiter.report(client, spent, maximum):
            self._elsewhere[client] = elsewhere
        else:
            del self._elsewhere[client]

    def _left_of(self, quota: int, client: str) -> int:
        return max(0, quota - self._spent.get(client, 0) - self._elsewhere.get(client, 0))

    def _charge_rate_within_quota(self, allowed: ClientLimits, client: str, rows: int) -> None:
        """Refuses rows that the quota has no room for, and otherwise charges them to the rate."""
        if allowed.quota is not None:
            self._require_quota(allowed.quota, client, rows)
        if allowed.rate is not None:
            self._charge_rate(_parse_rate(allowed.rate), client, rows)

    def _require_quota(self, quota: int, client: str, rows: int) -> None:
        remaining = self._left_of(quota, client)
        if rows > remaining:
            raise Refusal(Outcome.QUOTA_SPENT, f"the quota has {remaining} {self._unit} left")

    def _charge_rate(self, rate: limits.RateLimitItem, client: str, rows: int) -> None:
        if rows > rate.amount:
            noun = "rows" if self._unit == QUERIES else self._unit
            raise Refusal(
                Outcome.OVER_RATE, f"{rows} {noun} can never pass a rate of {rate}; send fewer"
            )
        wait = self._limiter.charge(rate, client, rows)
        if wait is not None:
            limit = "the rate" if self._unit == QUERIES else f"the rate in {self._unit}"
            raise Refusal(Outcome.RATE_LIMITED, f"{limit} is {rate}; retry in {wait:.3f} s", wait)
