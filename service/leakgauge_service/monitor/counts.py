"""What the monitor has counted of one client, in a form that can be stored."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Self

from limits import RateLimitItem
from pydantic_core import from_json, to_json

_PADDED_TO = 512
_SLICES = 100  # of a window. The requests in one expire together
_count_of_slice = itemgetter(1)


@dataclass
class Counts:
    """The state of each rule. The fields' names are stored, in the log and in Redis."""

    time: float = 0.0  # of the latest request
    # For each rule with a rate, the slices of its window: [start in milliseconds, count].
    windows: dict[str, list[list[int]]] = field(default_factory=dict)
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])  # of the ShareTest
    flagged_at: float | None = None  # when those last passed a limit
    risk_sum: float = 0.0  # of the RiskTest
    members_exposed: float = 0.0  # the sum of the risks of all its first matches
    # For the NoisyTest: the batch of queries that is being filled, and the sum of those before it.
    queries: int = 0
    first_matches: float = 0  # by their weight
    noisy_sum: float = 0.0
    is_from_dry_run: bool = False  # whether a dry run has added to those
    blocked_by: str = ""  # the rule that has blocked the client, or ""
    lifts: int = 0  # so that counts from before a block are not taken for its lifting
    # The rule that would have blocked the client in a dry run, and when. It never becomes a block.
    would_block_by: str = ""
    would_block_time: float = 0.0

    @property
    def is_listed(self) -> bool:
        """Whether the client is blocked, or would have been."""
        return bool(self.blocked_by or self.would_block_by)

    @classmethod
    def read(cls, text: str | bytes | None) -> Self:
        return cls(**from_json(text or "{}"))

    def __str__(self) -> str:
        # Padded, since a row that keeps its size is written faster, and a sum's digits would show.
        text = to_json(vars(self)).decode()
        return text.ljust(len(text) + _PADDED_TO - len(text) % _PADDED_TO)

    def restore_block(self, local: "Counts") -> bool:
        """Takes back a block that only a replica's copy has, unless it was lifted. True if so."""
        if self.blocked_by or not local.blocked_by or self.lifts > local.lifts:
            return False
        self.blocked_by = local.blocked_by
        self.lifts = local.lifts
        self.time = local.time
        return True

    def room(self, rule: str, rate: RateLimitItem, now: float) -> int:
        """Drops what has left the window, and returns how many more queries the rate allows."""
        expired = 1000 * (now - rate.get_expiry())
        window = self.windows.setdefault(rule, [])
        while window and window[0][0] <= expired:
            del window[0]
        return max(0, rate.amount - sum(map(_count_of_slice, window)))

    def add(self, rule: str, rate: RateLimitItem, now: float, count: int) -> None:
        """Counts queries in the window's last slice, or in a new one if that has ended."""
        window = self.windows[rule]
        milliseconds = round(1000 * now)
        if not window or milliseconds - window[-1][0] >= 1000 * rate.get_expiry() / _SLICES:
            window.append([milliseconds, 0])
        window[-1][1] += count
