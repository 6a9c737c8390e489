"""Names a class or a group for a sentence. Its stored name, in report.json, stays as it is."""

import math
import re
from collections.abc import Callable

import numpy as np

from leakgauge.audits.judge.groups import MISSING, Group
from leakgauge_models.common import Array

_QUARTER = re.compile(r"\d: (?:over (?P<low>[^,]+))?(?:, )?(?:up to (?P<high>.+))?")


def class_title(group: Group, name: str) -> str:
    """Names a class, which is shown as `name`, or the pool of small ones."""
    return "the group with the less common classes" if group.is_pooled else f"class “{name}”"


def title_by_value(
    group: Group, attribute: str, values: Array, shorten: Callable[[str], str]
) -> str:
    """Names the group that has one value of an attribute, or a range of its `values` [N]."""
    attribute = shorten(attribute)
    if group.is_pooled:
        return f"the group with the less common values of {attribute}"
    if group.name == MISSING:
        return f"the group whose {attribute} is missing"
    quarter = _QUARTER.fullmatch(group.name)
    if quarter is None or not isinstance(values[0], float):
        return f"the group whose {attribute} is “{shorten(group.name)}”"
    return f"the group whose {attribute} is {_span(quarter['low'], quarter['high'], values)}"


def _span(low: str | None, high: str | None, values: Array) -> str:
    """Words a range. Nobody has 45.75 words, so whole values get whole edges."""
    numbers = values.astype(float)
    are_whole = bool(np.all(numbers[~np.isnan(numbers)] % 1 == 0))

    def edge(written: str) -> str:
        number = float(written)
        return f"{math.floor(number) if are_whole else number:.12g}"

    limits = []
    if low is not None:
        limits.append(f"over {edge(low)}")
    if high is not None:
        limits.append(f"at most {edge(high)}")
    return " and ".join(limits)
