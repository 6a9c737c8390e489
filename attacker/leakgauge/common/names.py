"""Long names of models, classes and groups, as a page shows them."""

from collections.abc import Iterable

_LONGEST = 80
# The characters that a longer name keeps.
_START = 50
_END = 25
_LONGEST_IN_A_SUMMARY = 48


def shortened(name: str, among: Iterable[str] = ()) -> str:
    """Leaves out the middle of a long name, unless another name would then look the same."""
    brief = _without_middle(name)
    if any(other != name and _without_middle(other) == brief for other in among):
        return name
    return brief


def shortened_for_summary(name: str) -> str:
    """Cuts harder, and always, since an officer's summary must fit a phone's screen."""
    if len(name) <= _LONGEST_IN_A_SUMMARY:
        return name
    kept = _LONGEST_IN_A_SUMMARY // 2 - 1
    return f"{name[:kept]}…{name[-kept:]}"


def _without_middle(name: str) -> str:
    return name if len(name) <= _LONGEST else f"{name[:_START]} … {name[-_END:]}"
