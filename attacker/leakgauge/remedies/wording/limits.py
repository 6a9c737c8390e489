"""The limits on the measures of quality, in words and as flags."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from leakgauge.common.quantities import rounded_up
from leakgauge.comparisons.wording import amount, is_percentage, measure_name
from leakgauge.evaluation.rounding import EXACT, Rounding
from leakgauge.remedies.limits import KEEP_NAMES, LARGEST_LIMIT, Limits, is_past
from leakgauge_models.tasks import Task


def listed(parts: Iterable[str]) -> str:
    """Writes "a, b and c"."""
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def limit_size(measure: str, limit: float) -> str:
    """Writes a limit as it was given, such as "2 points" or "0.005"."""
    if not is_percentage(measure):
        return f"{limit:g}"
    return f"{100 * limit:g} {'point' if limit == 0.01 else 'points'}"


def all_limits(limits: Mapping[str, float]) -> str:
    """Writes such as "1 point in accuracy and balanced accuracy, and 0.005 in the Brier score"."""
    by_size = groupby(limits, key=lambda measure: limit_size(measure, limits[measure]))
    *others, last = (f"{size} in {listed(map(measure_name, names))}" for size, names in by_size)
    return f"{', '.join(others)}, and {last}" if others else last


def in_forecast(limits: Mapping[str, float]) -> str:
    """Says before the work starts what the new model will be held to."""
    if not limits:
        return "No limit holds the new model's quality."
    return f"The new model may be worse by at most {all_limits(limits)}."


def losses(drops: Mapping[str, float], rounding: Rounding) -> str:
    """Writes such as "2.1 points in accuracy and 0.012 in the Brier score"."""
    return listed(f"{_loss(name, drops[name], rounding)} in {measure_name(name)}" for name in drops)


def _loss(measure: str, drop: float, rounding: Rounding) -> str:
    if not rounding.is_coarse(measure):
        return amount(measure, drop)
    if not rounding.of(measure, drop):
        return "less than 1 point"
    return f"about {amount(measure, drop, rounding=rounding)}"


def past_limits(drops: Mapping[str, float], limits: Mapping[str, float]) -> dict[str, float]:
    """Picks the drops that are larger than their limits."""
    return {name: drops[name] for name in limits if is_past(drops.get(name, 0), limits[name])}


def flags_to_allow(
    drops: Mapping[str, float], limits: Limits, task: Task, rounding: Rounding = EXACT
) -> str:
    """Gives the flags under which these drops would be within their limits."""
    flags = []
    for measure, drop in drops.items():
        of_share = ".0%" if rounding.is_coarse(measure) else ".1%"
        needed = rounded_up(drop, of_share if is_percentage(measure) else ".3f")
        if drop > LARGEST_LIMIT:
            flags.append(f"--keep {KEEP_NAMES[measure]}=none")
        elif measure == task.main_quality and measure not in limits.stated:
            flags.append(f"--max-accuracy-drop {needed}")
        else:
            flags.append(f"--keep {KEEP_NAMES[measure]}={needed}")
    return " ".join(flags)
