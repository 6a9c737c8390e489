"""What the monitor has counted of one client, in a form that can be stored."""

from dataclasses import dataclass, field
from typing import Self

from limits import RateLimitItem
from pydantic_core import from_json, to_json

_PADDED_TO = 384
_SLICES = 100  # of a window. The requests in one expire together


@dataclass
class Counts:
    time: float = 0.0  # of the latest request
    windows: dict[str, list[list[int]]] = field(default_factory=dict)  # milliseconds, and a count
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])
    flagged_at: float | None = None  # when those last passed a limit
    # The block of queries that is being filled, and the sum of those before it.
    queries: int = 0
    first_matches: int = 0
    noisy_sum: float = 0.0
    blocked_by: str = ""  # a rule
    lifts: int = 0  # so that counts from before a block are not taken for its lifting

    @classmethod
    def read(cls, text: str | bytes | None) -> Self:
        return cls(**from_json(text or "{}"))

    def __str__(self) -> str:
        # Padded, since a row that keeps its size is written faster, and a sum's digits would show.
        text = to_json(vars(self)).decode()
        return text.ljust(len(text) + _PADDED_TO - len(text) % _PADDED_TO)

    def restored(self, own: "Counts") -> bool:
        """Takes back a block that a replica's own copy has, and that was never lifted."""
        if self.blocked_by or not own.blocked_by or self.lifts > own.lifts:
            return False
        self.blocked_by, self.lifts, self.time = own.blocked_by, own.lifts, own.time
        return True

    def room(self, rule: str, rate: RateLimitItem, now: float) -> int:
        """How many more queries the rule may count before its rate is passed."""
        expired = 1000 * (now - rate.get_expiry())
        self.windows[rule] = kept = [e for e in self.windows.get(rule, ()) if e[0] > expired]
        return max(0, rate.amount - sum(count for _, count in kept))

    def add(self, rule: str, rate: RateLimitItem, now: float, count: int) -> None:
        window, at = self.windows[rule], round(1000 * now)
        if not window or at - window[-1][0] >= 1000 * rate.get_expiry() / _SLICES:
            window.append([at, 0])
        window[-1][1] += count
