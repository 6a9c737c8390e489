"""Ways to alter a record so that a monitor may not know it, while a model still does."""

import math
import re
from typing import Self

import numpy as np
from pydantic import Field

from leakgauge_models.common import Array, LeakgaugeError, Settings
from leakgauge_models.inputs.words import written_words

_PIXEL_STEP, _CELL_STEP = 0.25, 0.01
_MAX_CODES = 32  # a column with so few values may hold codes, so it is given no new one


class Disguise(Settings):
    """Steps that alter a record, which apply in the order of the fields."""

    mirror: bool = False
    blur: float = Field(default=0.0, ge=0, le=100)  # a deviation, in pixels
    brightness: float = Field(default=1.0, gt=0, le=100)
    noise: float = Field(default=0.0, ge=0, le=100)  # see `disguised_images` and the others
    pixel: int = Field(default=0, ge=0, le=10_000)
    cell: int = Field(default=0, ge=0, le=10_000)
    prefix: int = Field(default=0, ge=0, le=10**6)  # the words of a text to keep
    words: int = Field(default=0, ge=0, le=10_000)  # to leave out
    case: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads steps such as "brightness=0.9,noise=0.05". A name alone means 1."""
        steps = [step.partition("=") for step in text.lower().split(",")]
        given = {name.strip(): value.strip() if equals else 1 for name, equals, value in steps}
        if unknown := [name for name in given if name not in cls.model_fields]:
            raise LeakgaugeError(
                f"--disguise has no step {unknown[0][:40]!r}. Write such as noise=0.05, with "
                f"commas between steps. It has: {', '.join(cls.model_fields)}."
            )
        if not (made := cls.checked(given, "--disguise")).steps:
            raise LeakgaugeError(f"--disguise {text[:40]} alters nothing.")
        return made

    @property
    def steps(self) -> dict[str, float]:
        return self.model_dump(exclude_defaults=True)


def disguised_images(images: Array, disguise: Disguise, random: np.random.Generator) -> Array:
    """Alters float32 images, whose pixels run from 0 to 1, as does the noise's unit."""
    from scipy.ndimage import gaussian_filter

    images = images[..., ::-1] if disguise.mirror else images
    images = gaussian_filter(images, disguise.blur, axes=(2, 3)) * np.float32(disguise.brightness)
    if disguise.noise:
        images += np.float32(disguise.noise) * random.standard_normal(images.shape, np.float32)
    count, _, height, width = images.shape
    for _ in range(disguise.pixel):
        rows, (down, across) = np.arange(count), random.integers((height, width), size=(count, 2)).T
        chosen = images[rows, :, down, across]
        images[rows, :, down, across] = chosen + np.where(chosen < 0.5, _PIXEL_STEP, -_PIXEL_STEP)
    return np.asarray(images.clip(0, 1))


def disguised_numbers(values: Array, disguise: Disguise, random: np.random.Generator) -> Array:
    """Alters numbers [rows, columns] within each column's range. NaN stays, and so does wholeness.

    `noise` is in a column's deviations. `cell` takes the columns with the most values, where a
    small step means least.
    """
    levels = [np.unique(column[~np.isnan(column)]) for column in values.T]
    moving = sorted(
        (n for n, each in enumerate(levels) if len(each) > 2), key=lambda n: -len(levels[n])
    )
    if not moving:
        raise LeakgaugeError(
            "--disguise alters a table's numbers, and no column has more than two of them."
        )
    altered = values.copy()
    for place, number in enumerate(moving):
        column, known = values[:, number], levels[number]
        deviation, is_whole = np.nanstd(column, dtype=np.float64), not (known % 1).any()
        new = column + disguise.noise * deviation * random.standard_normal(len(column))
        towards_middle = np.where(new < (known[0] + known[-1]) / 2, 1, -1) * (place < disguise.cell)
        if len(known) <= _MAX_CODES:
            nearest = np.searchsorted((known[1:] + known[:-1]) / 2, new)
            new = np.where(np.isnan(new), new, known[nearest + towards_middle])
        else:
            new = (new.round() if is_whole else new) + towards_middle * (
                1 if is_whole else _CELL_STEP * deviation
            )
        altered[:, number] = new.clip(known[0], known[-1])
    return altered


def disguised_text(text: str, disguise: Disguise, random: np.random.Generator) -> str:
    """Keeps a prefix, leaves words out, and turns the first letter's case. One word always stays.

    `noise` is the share of the words to leave out, besides the count in `words`.
    """
    words = written_words(text)[: disguise.prefix or None]
    count = min(len(words) - 1, disguise.words + math.ceil(disguise.noise * len(words)))
    dropped = {*random.permutation(len(words))[:count].tolist()}
    kept = "".join(word for place, word in enumerate(words) if place not in dropped)
    kept = kept.lstrip() if 0 in dropped else kept
    if disguise.case:
        return re.sub(r"[^\W\d_]", lambda letter: letter[0].swapcase(), kept, count=1)
    return kept
