"""Each client's limits in tokens, which may be known only once the model has read a request."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from leakgauge_service.config import Limits
from leakgauge_service.limits.allowances import Allowances
from leakgauge_service.refusals import Outcome, Refusal


@dataclass
class TokenCharge:
    """What one request has been charged."""

    client: str
    tokens: int = 0


class TokenAllowances(Allowances):
    def __init__(self, config: Limits, spent: Mapping[str, int], replica: str) -> None:
        super().__init__(config.in_tokens(), spent, replica, "tokens")
        self._not_before: dict[str, float] = {}

    def reserve(self, charge: TokenCharge, tokens: int | None, rows: int) -> None:
        """Charges the most that a request may use. If that is unknown, refuses a hopeless one."""
        if tokens is not None:
            self.settle(charge, tokens)
            return
        # Or a client past its limit could keep the model at work, on answers that are withheld.
        if (wait := self._not_before.pop(charge.client, 0) - time.monotonic()) > 0:
            self._not_before[charge.client] = time.monotonic() + wait
            raise Refusal(
                Outcome.RATE_LIMITED, f"the rate in tokens is met; wait {wait:.3f} s", wait
            )
        if (left := self.quota_remaining(charge.client)) is not None and left < rows:
            raise Refusal(Outcome.QUOTA_SPENT, f"the quota has {left} tokens left")

    def settle(self, charge: TokenCharge, tokens: int) -> None:
        """Brings a charge to so many tokens, or refuses. Only the quota gets any back."""
        if tokens < charge.tokens:
            self.refund(charge.client, charge.tokens - tokens)
        elif tokens > charge.tokens:
            try:
                self.admit(charge.client, tokens - charge.tokens)
            except Refusal as refusal:
                if refusal.retry_seconds is not None:
                    self._not_before[charge.client] = time.monotonic() + refusal.retry_seconds
                raise
        charge.tokens = tokens
