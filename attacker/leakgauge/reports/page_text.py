"""Text as HTML. It is escaped, and the parts that a browser would set wrongly are marked."""

import re

from markupsafe import Markup, escape

# A letter of Hebrew, Arabic or another script that is written from right to left.
_RTL = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_QUOTED_NAME = rf"(?<=“)(?=[^“”]*?{_RTL})[^“”]*+(?=”)"
# Without quotation marks, a name ends at its last letter, or at a number that ends the text.
_BARE_NAME = rf"{_RTL}(?:[\d\s_.…\u200c\u200d-]*+{_RTL})*(?:[ _-]?\d++(?=$|: ))?"
_FIGURE_WITH_RANGE = r"(?<![\d.,])\d[\d.,]{0,12}%? \([\d.,]{1,12}–[\d.,]{1,12}\)"
_MARKED = re.compile(f"(?P<name>{_QUOTED_NAME}|{_BARE_NAME})|{_FIGURE_WITH_RANGE}")


def as_html(text: str) -> Markup:
    """Sets each right-to-left name apart, and keeps each figure on one line with its range.

    A browser would otherwise move a figure that follows such a name to the other side of it.
    """
    pieces = []
    end = 0
    for found in _MARKED.finditer(text):
        element = Markup("<bdi>{}</bdi>" if found["name"] else '<span class="whole">{}</span>')
        pieces += [escape(text[end : found.start()]), element.format(found[0])]
        end = found.end()
    return Markup().join([*pieces, escape(text[end:])])
