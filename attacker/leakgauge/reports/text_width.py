"""How wide text will be in a browser. A page has no script, so it cannot measure that itself.

The widths are those of DejaVu Sans, which comes with matplotlib. It is wider than the fonts that
Windows, macOS and phones use, so text that fits in it fits in those too.
"""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font, LoadFlags

_FIXED_POINT = 2**16  # FreeType's unit for a glyph's advance
_OTHER_SCRIPT = 1.0  # a Chinese or Japanese character is one em wide, and few others are wider


def width_in_em(text: str, bold: bool = False) -> float:
    """Gives the width of one line, as a multiple of the font's size."""
    return sum(_advance(character, bold) for character in text)


@cache
def _advance(character: str, bold: bool) -> float:
    font = bundled_font(bold)
    if not font.get_char_index(ord(character)):
        return _OTHER_SCRIPT
    size = 100
    font.set_size(size, 72)
    glyph = font.load_char(ord(character), LoadFlags.NO_HINTING)
    return glyph.linearHoriAdvance / _FIXED_POINT / size


@cache
def bundled_font(bold: bool = False) -> FT2Font:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return FT2Font(str(Path(matplotlib.get_data_path(), "fonts", "ttf", name)))
