"""Shares and sizes, as people type them."""

import math
import re

from leakgauge_models.common import LeakgaugeError

_PERCENT = re.compile(r"\s*(\d{1,9}\.?\d*|\.\d+)\s*%\s*")
_COUNT = re.compile(r"\s*(\d{1,18}|[1-9]\d{0,2}(,\d{3}){1,5})\s*")


def parse_rate(rate: str | float, flag: str = "--fpr") -> float:
    """Reads "1%" or 0.01. A bare number above one half is refused: it was surely a percentage."""
    percent = _PERCENT.fullmatch(str(rate))
    try:
        value = float(f"{percent[1]}e-2") if percent else float(rate)
    except ValueError:
        value = 0.0
    if not 1e-9 <= value <= 0.5:
        raise LeakgaugeError(f"{flag} is {rate!r}. Give a rate above 0 and up to 50%, such as 1%.")
    return value


def parse_size(size: str | int | None, total: int, flag: str = "--top") -> int:
    """Reads a count, or a percentage of `total`. A count above `total` is returned as it is."""
    if size is None:
        return total
    if (percent := _PERCENT.fullmatch(str(size))) and 0 < float(percent[1]) <= 100:
        return max(1, round(total * float(percent[1]) / 100))
    if _COUNT.fullmatch(str(size)) and (count := int(str(size).replace(",", ""))):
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
    """Formats an upper bound likewise."""
    steps = _steps_in_one(form)
    return format(math.ceil(steps * bound - 1e-9) / steps, form)


def _steps_in_one(form: str) -> int:
    decimals = int(form[1:-1])
    return int(10 ** (decimals + 2 if form.endswith("%") else decimals))


def parse_share(share: str | float, flag: str) -> float:
    """Reads "5%" or 0.05, from none to all. A bare 1 is refused: it may mean either."""
    written = _PERCENT.fullmatch(str(share))
    try:
        value = float(f"{written[1]}e-2") if written else float(share)
    except ValueError:
        value = -1.0
    if not (0 <= value < 1 or (written and value == 1)):
        raise LeakgaugeError(f"{flag} is {share!r}. Give a share such as 5%.")
    return value


def roughly(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{round(seconds / length):,} {unit}"
    return "1 minute"
