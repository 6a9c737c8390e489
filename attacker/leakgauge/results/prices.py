"""What an endpoint charges."""

from dataclasses import dataclass

import numpy as np

from leakgauge_models.common import LeakgaugeError


@dataclass(frozen=True)
class Prices:
    price: float | None = None  # of 1,000 queries
    token_price: float | None = None  # of a million tokens

    def __post_init__(self) -> None:
        if self.price is not None and not 0 <= self.price < 1e12:
            raise LeakgaugeError("--price is the cost of 1,000 queries: a number from 0 up.")
        if self.token_price is not None and not 0 <= self.token_price < 1e12:
            raise LeakgaugeError(
                "--token-price is the cost of a million tokens: a number from 0 up."
            )

    def money(self, queries: int, tokens: int | None) -> float | None:
        """The cost of both together, or None where no price applies."""
        parts = [] if self.price is None else [self.price * queries / 1e3]
        if self.token_price is not None and tokens is not None:
            parts.append(self.token_price * tokens / 1e6)
        return sum(parts) if parts else None

    def in_words(self, queries: int, tokens: int | None) -> str:
        """Says what was spent, such as "600 queries (38,400 tokens, costing 0.077)"."""
        money = self.money(queries, tokens)
        details = []
        if tokens is not None:
            details.append(f"{tokens:,} tokens")
        if money is not None:
            details.append(f"costing {amount(money)}")
        if not details:
            return f"{queries:,} queries"
        return f"{queries:,} queries ({', '.join(details)})"


def amount(money: float) -> str:
    """Writes money with cents, or with two significant digits if it is under 0.1."""
    if money >= 0.1 or not money:
        return f"{money:,.2f}"
    return np.format_float_positional(money, 2, fractional=False)
