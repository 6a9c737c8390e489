"""The names over the pictures in most-exposed.png."""

import numpy as np
import pytest
from matplotlib import font_manager

from awkward_names import ARABIC, HINDI, JAPANESE, MARKUP, UNBROKEN, skip_without_fonts
from leakgauge.audits.write.exposed_images import draw_images

pytestmark = pytest.mark.filterwarnings("error")  # matplotlib warns of each box that it draws


@pytest.fixture
def picture_of(tmp_path):
    def draw(*ids):
        images = np.zeros((len(ids), 1, 4, 4))
        draw_images(images, ids, ["a class"] * len(ids), tmp_path / "images.png")
        return (tmp_path / "images.png").read_bytes()

    return draw


def test_names_are_drawn_in_the_installed_fonts(picture_of, caplog):
    skip_without_fonts()
    assert picture_of(JAPANESE, ARABIC, HINDI, MARKUP, "a\tb\x1b").startswith(b"\x89PNG")
    assert picture_of("患") not in (picture_of("者"), picture_of(r"\u60a3"))
    assert caplog.messages == []


def test_a_character_that_no_font_has_is_written_as_its_code(picture_of, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    assert picture_of("患") == picture_of(r"\u60a3")


def test_long_names_that_differ_in_the_middle_stay_apart(picture_of):
    first, second = (f"{UNBROKEN}{middle}{UNBROKEN}" for middle in "12")
    assert picture_of(first, second) != picture_of(second, first)
