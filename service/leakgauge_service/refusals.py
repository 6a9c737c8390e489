"""Why a request was not answered. The outcome is what the log and the counters record."""

from enum import StrEnum


class Outcome(StrEnum):
    OK = "ok"
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"
    BLOCKED = "blocked"
    CLOSED = "closed"
    INVALID = "invalid"
    NO_SUCH_MODEL = "no_such_model"
    TOO_LARGE = "too_large"
    UNREADABLE = "unreadable"
    RATE_LIMITED = "rate_limited"
    OVER_RATE = "over_rate"
    QUOTA_SPENT = "quota_spent"
    TOO_MANY_CALLS = "too_many_calls"
    LIMITS_AWAY = "limits_away"
    OTHER_MODEL = "other_model"
    MODEL_FAILED = "model_failed"
    UPSTREAM_AWAY = "upstream_away"
    UPSTREAM_SLOW = "upstream_slow"
    LOG_FAILED = "log_failed"


class Refusal(Exception):
    """A request that is not answered. The caller gets the message, so it repeats no input."""

    def __init__(self, outcome: Outcome, message: str, retry_seconds: float | None = None) -> None:
        super().__init__(message)
        self.outcome, self.retry_seconds = outcome, retry_seconds
