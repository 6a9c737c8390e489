"""Shares and sizes, as people type them."""

import math
import re

from leakgauge_models.common import LeakgaugeError

_PERCENT = re.compile(r"\s*(\d{1,9}\.?\d*|\.\d+)\s*%\s*")
_COUNT = re.compile(r"\s*(\d{1,18}|[1-9]\d{0,2}(,\d{3}){1,5})\s*")


def parse_rate(rate: str | float, flag: str = "--fpr") -> float:
    """Reads "1%" or 0.01. A bare number above one half is refused: it was surely a percentage."""
    value = _fraction(rate)
    if not 1e-9 <= value <= 0.5:
        raise LeakgaugeError(f"{flag} is {rate!r}. Give a rate above 0 and up to 50%, such as 1%.")
    return value


def parse_share(share: str | float, flag: str) -> float:
    """Reads "5%" or 0.05, from none to all. A bare 1 is refused: it may mean either."""
    value = _fraction(share)
    is_all = value == 1 and _PERCENT.fullmatch(str(share))
    if not (0 <= value < 1 or is_all):
        raise LeakgaugeError(f"{flag} is {share!r}. Give a share such as 5%.")
    return value


def _fraction(written: str | float) -> float:
    """Reads a percentage or a plain number. Anything else gives NaN, which is in no range."""
    if percentage := _PERCENT.fullmatch(str(written)):
        return float(f"{percentage[1]}e-2")  # dividing by 100 would round a second time
    try:
        return float(written)
    except ValueError:
        return math.nan


def parse_size(size: str | int | None, total: int, flag: str = "--top") -> int:
    """Reads a count, or a percentage of `total`. A count above `total` is returned as it is."""
    if size is None:
        return total
    text = str(size)
    if percentage := _PERCENT.fullmatch(text):
        share = float(percentage[1])
        if 0 < share <= 100:
            return max(1, round(total * share / 100))
    elif _COUNT.fullmatch(text):
        count = int(text.replace(",", ""))
        if count > 0:
            return count
    raise LeakgaugeError(f"{flag} is {size!r}. Give a count such as 500, or a share such as 20%.")


def percent(rate: float) -> str:
    """Formats a nominal rate, with no needless digit: 0.1%."""
    return f"{100 * rate:.10g}%"


def rounded_down(bound: float, form: str) -> str:
    """Formats a lower bound as ".1%" or ".3f" would, but never so that it claims more."""
    steps = _steps_in_one(form)
    return format(math.floor(steps * bound + 1e-9) / steps, form)


def rounded_up(bound: float, form: str) -> str:
    """Formats an upper bound as ".1%" or ".3f" would, but never so that it is lower."""
    steps = _steps_in_one(form)
    return format(math.ceil(steps * bound - 1e-9) / steps, form)


def _steps_in_one(form: str) -> int:
    decimals = int(form[1:-1])
    return int(10 ** (decimals + 2 if form.endswith("%") else decimals))


def roughly(seconds: float) -> str:
    """Formats a forecast time in whole days, hours or minutes."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{round(seconds / length):,} {unit}"
    return "1 minute"
