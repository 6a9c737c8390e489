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
# Negative numbers as accounts have them: (1.5) and 1.5-
_DEBIT = re.compile(r"\(([\d.,].*)\)|([\d.,].*)-")
_SIMPLE_LINES = re.compile(r"(?:[+-]?+\d++(?:\.\d*+)?+(?:[eE][+-]?+\d{1,3}+)?+\n)*+", re.ASCII)
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(f"{grouping} \u00a0\u202f'’"))
    for mark, grouping in ((".", ","), (",", "."))
}


def read_number(text: str, decimal: str) -> float | None:
    """The number that a text spells with this decimal mark, or None if it spells none."""
    if _PATTERNS[decimal].fullmatch(text):
        return float(text.translate(_PLAIN[decimal]))
    if debit := _DEBIT.fullmatch(text):
        amount = debit[1] or debit[2]
        if _PATTERNS[decimal].fullmatch(amount):
            return -float(amount.translate(_PLAIN[decimal]))
    return _TRUTHS.get(text.lower())


def read_numbers(texts: Collection[str], decimal: str) -> dict[str, float | None]:
    """Each text's number."""
    if decimal == "." and all_simple(texts):
        return dict(zip(texts, map(float, texts), strict=True))
    return {text: read_number(text, decimal) for text in texts}


def decimal_marks(texts: Collection[str]) -> set[str]:
    """The decimal marks under which all of `texts` are numbers."""
    return {
        mark
        for mark in _PATTERNS
        if (mark == "." and all_simple(texts))
        or all(read_number(text, mark) is not None for text in texts)
    }


def dtype_of(texts: Collection[str], decimal: str, complete: bool) -> str:
    """The dtype that pandas gives a column of these numbers, which is `complete` or has gaps."""
    if texts and all(text.lower() in _TRUTHS for text in texts):
        return "bool"
    whole = complete and not set("".join(texts)) & {decimal, "e", "E"}
    return "int64" if whole else "float64"


def all_simple(texts: Collection[str]) -> bool:
    """Whether all are numbers as a program writes them. One match serves a whole column."""
    lines = "\n".join([*texts, ""])
    return lines.count("\n") == len(texts) and _SIMPLE_LINES.fullmatch(lines) is not None
