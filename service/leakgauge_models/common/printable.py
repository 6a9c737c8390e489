"""Users' text in a form that a terminal or a page shows, and does not obey."""

import re

# Controls but for tab and line ends, and the marks that reverse the direction of text.
CONTROLS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_HIDDEN = re.compile(rf"[{CONTROLS}]|\r(?!\n)")


def printable(text: str) -> str:
    """Writes each control character as Python writes it, such as \\x1b."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)
