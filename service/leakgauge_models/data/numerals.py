"""Numbers as spreadsheets write them."""

import re
from collections.abc import Collection

_TRUTHS = {"true": 1.0, "false": 0.0}
_PATTERNS = {
    mark: re.compile(
        rf"[+\-−]?(\d+|[1-9]\d{{0,2}}([{grouping} \u00a0\u202f'’]\d{{3}})+|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?([eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, grouping in ((".", ","), (",", "."))
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(f"{grouping} \u00a0\u202f'’"))
    for mark, grouping in ((".", ","), (",", "."))
}


def read_number(text: str, decimal: str) -> float | None:
    if _PATTERNS[decimal].fullmatch(text):
        return float(text.translate(_PLAIN[decimal]))
    return _TRUTHS.get(text.lower())


def decimal_marks(texts: Collection[str]) -> set[str]:
    """Those under which all of `texts` are numbers."""
    return {mark for mark in _PATTERNS if all(read_number(t, mark) is not None for t in texts)}
