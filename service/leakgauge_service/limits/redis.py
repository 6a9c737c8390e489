"""What replicas of the service share through Redis: rate windows, and what each has spent."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from limits import RateLimitItem
from limits.storage import RedisStorage
from limits.strategies import MovingWindowRateLimiter

from leakgauge_models.common import LeakgaugeError, optional_module
from leakgauge_service.limits.memory import HINT_SECONDS
from leakgauge_service.refusals import Outcome, Refusal

logger = logging.getLogger(__name__)
QUERIES = "queries"
_PREFIX = "leakgauge"
_TIMEOUT_SECONDS = 1
# A replica sets its own total and never adds to a shared one, so a repeat cannot count twice.
_REPORT = """
local own, most, elsewhere = tonumber(ARGV[2]), tonumber(ARGV[3]), 0
local totals = redis.call('hgetall', KEYS[1])
for at = 1, #totals, 2 do
    if totals[at] ~= ARGV[1] then elsewhere = elsewhere + tonumber(totals[at + 1]) end
end
if most == nil or own + elsewhere <= most then redis.call('hset', KEYS[1], ARGV[1], ARGV[2]) end
return elsewhere
"""


class RedisLimiter:
    """Keeps rate windows and spent quotas in Redis. `replica` is this service's name there."""

    def __init__(self, url: str, replica: str, unit: str = QUERIES) -> None:
        self._prefix = _PREFIX if unit == QUERIES else f"{_PREFIX}-{unit}"
        redis = optional_module("redis", "redis")
        self._replica = replica
        self._error = redis.RedisError
        self._away = False
        timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _TIMEOUT_SECONDS)
        try:
            self.redis = redis.Redis.from_url(url, **timeouts)
            self.redis.ping()
        except (redis.RedisError, ValueError) as error:
            raise LeakgaugeError(f"Cannot use the Redis in limits.redis: {error}") from None
        self._report = self.redis.register_script(_REPORT)
        self._windows = RedisStorage(url, self.redis.connection_pool, key_prefix=self._prefix)
        # Unlike the fixed window, the moving one does not charge a refused request.
        self._limiter = MovingWindowRateLimiter(self._windows)

    @contextmanager
    def reached(self) -> Iterator[None]:
        """Turns a failure of Redis into a refusal."""
        try:
            yield
        except self._error as error:
            if not self._away:
                logger.error("Redis is away, so clients with limits are refused: %s", error)
            self._away = True
            raise Refusal(Outcome.LIMITS_AWAY, "the limits cannot be checked") from None
        self._away = False

    def charge(self, rate: RateLimitItem, client: str, rows: int) -> float | None:
        """Charges `rows` if they fit the rate, and otherwise gives the seconds until they will."""
        if self._limiter.hit(rate, client, cost=rows):
            return None
        # The library only says when one query will fit, so bisect for when `rows` will.
        window = rate.get_expiry()
        too_soon, enough = 0.0, float(window)
        while enough - too_soon > HINT_SECONDS:
            wait = (too_soon + enough) / 2
            _, still_counted = self._windows.get_moving_window(
                rate.key_for(client),
                rate.amount,
                window - wait,  # type: ignore[arg-type]
            )
            if still_counted + rows <= rate.amount:
                enough = wait
            else:
                too_soon = wait
        return enough + HINT_SECONDS

    def report(self, client: str, spent: int, maximum: int | None) -> int:
        """Stores this replica's total, unless that passes `maximum` in all. Gives the others'."""
        return int(self._report([self._key(client)], [self._replica, spent, str(maximum)]))

    def report_all(self, spent: Mapping[str, int]) -> None:
        with self.redis.pipeline(transaction=False) as batch:
            for client, queries in spent.items():
                batch.hset(self._key(client), self._replica, queries)
            batch.ping().execute()

    def _key(self, client: str) -> str:
        return f"{self._prefix}:spent:{client}"
