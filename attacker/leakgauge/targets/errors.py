"""The ways in which a target can fail."""

from leakgauge_models.common import LeakgaugeError

BLOCKED = (
    "The service has blocked the client {0}. An operator can lift that, with "
    "`leakgauge-service lift {0}`, and exempt it under [enforce.clients]."
)


class TargetFailed(LeakgaugeError):
    """The target will answer no more of this run."""

    is_outage = False  # whether it is away or has shut the client out, and so may answer later
    lost_rows: int | None = None  # how many of its rows were sent, if not all


class Refused(TargetFailed):
    """The service said so, and charged nothing for the request."""


class ReplyLost(Exception):
    """The request may or may not have been answered, and can be sent again."""

    def __init__(self, rows: int | None = None) -> None:
        self.lost_rows = rows  # how many of its rows were sent, if not all


class QuotaSpent(Refused):
    """The service's quota for this client has run out."""


class Blocked(Refused):
    """The service has blocked this client."""


class ModelChanged(LeakgaugeError):
    """A live model no longer gives the replies that were stored."""


class NotObserved(LeakgaugeError):
    """Exposure is not available. The message says why."""
