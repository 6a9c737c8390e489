"""Finds an id, however a person has typed it or a spreadsheet has saved it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from leakgauge_models.common import plain
from leakgauge_models.common.escaping import from_text

# Three zeros after the mark would be thousands.
_WHOLE = re.compile(r"\+?0*([0-9]+)(?:[.,]0{1,2})?")
_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:[,.][0-9]{3})+")


def loose_id(name: str) -> str:
    """What is left of an id without letter case, spaces, escapes or a number's formatting."""
    text = plain(from_text(name.strip())).replace(" ", "").lstrip("'")
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _IN_THOUSANDS.fullmatch(text):
        return re.sub("[,.]", "", text)
    return text


class Spellings:
    """Some known ids, of which a typed one may mean any number."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = dict.fromkeys(known)
        self._alike: dict[str, list[str]] = defaultdict(list)

    def meant_by(self, typed: str) -> list[str]:
        """The id that is spelt just so, or else all that differ only in spelling."""
        for spelling in (typed, typed.strip(), from_text(typed.strip())):
            if spelling in self._known:
                return [spelling]
        if not self._alike:
            for name in self._known:
                self._alike[loose_id(name)].append(name)
        return self._alike.get(loose_id(typed), [])
