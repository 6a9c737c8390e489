"""most-exposed.png, the pictures of the most exposed members. It names them, so it is private."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from rich.cells import chop_cells

from leakgauge.common.names import shortened
from leakgauge.reports.text_width import bundled_font
from leakgauge_models.common import Array, printable, replacing

_ACROSS = 8  # images in a row
_IMAGE_INCHES = 1.7
_LINE_INCHES = 0.17
_CELLS_IN_A_LINE = 20  # a Chinese or Japanese character takes two


def draw_images(images: Array, ids: Sequence[str], classes: Sequence[str], path: Path) -> None:
    """Draws images [n, channels, height, width] in a grid, each under its id and its class."""
    families, missing = _fonts_for("".join([*ids, *classes]))
    captions = [
        [*_lines(its_id, ids, missing), *_lines(its_class, classes, missing)]
        for its_id, its_class in zip(ids, classes, strict=True)
    ]
    rows = math.ceil(len(images) / _ACROSS)
    row_height = _IMAGE_INCHES + _LINE_INCHES * max(map(len, captions))
    style = matplotlib.rc_context({"text.parse_math": False, "font.family": families})
    with style, replacing(path) as scratch:
        figure = Figure(figsize=(_IMAGE_INCHES * _ACROSS, row_height * rows), layout="constrained")
        for place, (image, caption) in enumerate(zip(images, captions, strict=True), start=1):
            axes = figure.add_subplot(rows, _ACROSS, place)
            shown = image.transpose(1, 2, 0) if len(image) in (3, 4) else image[0]
            axes.imshow(shown, cmap="gray", vmin=0, vmax=1)
            axes.set_title("\n".join(caption), fontsize=8)
            axes.set_axis_off()
        figure.savefig(scratch, format="png", dpi=110)


def _fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Gives the font families that show this text, and the characters that no installed font has.

    matplotlib tries only the families that it is given, and its own list of fonts may be old.
    """
    families = [bundled_font().family_name]
    missing = _lacking(bundled_font(), set(text))
    if not any(character.isprintable() for character in missing):
        return families, missing
    for file in sorted(font_manager.findSystemFonts()):
        try:
            font = FT2Font(file)
            still_missing = _lacking(font, missing)
            if still_missing == missing or not _is_plain(font):
                continue
            font_manager.fontManager.addfont(file)
        except (OSError, RuntimeError, NotImplementedError):  # a font that matplotlib cannot use
            continue
        families.append(font.family_name)
        missing = still_missing
        if not missing:
            break
    return families, missing


def _lacking(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}


def _is_plain(font: FT2Font) -> bool:
    """Leaves out bold and italic faces, and the font of last resort, which has only boxes."""
    return not font.style_flags and "lastresort" not in font.family_name.lower().replace(" ", "")


def _lines(name: str, among: Sequence[str], missing: set[str]) -> list[str]:
    """Wraps a name. A character that no font has is written as its code, such as \\u60a3."""
    characters = (
        ascii(character)[1:-1] if character in missing else character
        for character in printable(shortened(name, among))
    )
    return chop_cells("".join(characters), _CELLS_IN_A_LINE)
