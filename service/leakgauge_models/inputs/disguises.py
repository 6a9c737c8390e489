"""Ways to alter a record so that a monitor may not know it, while a model still does."""

from typing import Self

import numpy as np
from pydantic import Field

from leakgauge_models.common import Array, LeakgaugeError, Settings

_PIXEL_STEP, _CELL_STEP = 0.25, 0.01
_MAX_CODES = 32  # a column with so few values may hold codes, so it is given no new one


class Disguise(Settings):
    """Steps that alter a record, which apply in the order of the fields."""

    mirror: bool = False
    blur: float = Field(default=0.0, ge=0, le=100)  # a deviation, in pixels
    brightness: float = Field(default=1.0, gt=0, le=100)
    noise: float = Field(default=0.0, ge=0, le=100)  # in a pixel's range, or a column's deviations
    pixel: int = Field(default=0, ge=0, le=10_000)
    cell: int = Field(default=0, ge=0, le=10_000)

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
    """Alters float32 images, whose pixels run from 0 to 1."""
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

    `cell` takes the columns with the most values, where a small step means least.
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
