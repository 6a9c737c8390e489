"""An image folder: CLASS/image, or SPLIT/CLASS/image."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from leakgauge_models.arrays import Array
from leakgauge_models.data.dataset import MOST_BYTES, Dataset
from leakgauge_models.data.from_arrays import from_arrays
from leakgauge_models.errors import LeakgaugeError

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def load_folder(folder: Path, side: int | None = None) -> Dataset:
    """Ids are relative paths. With `side`, every image is resized to side×side."""
    files = sorted(
        path.relative_to(folder).parts
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
    )
    files = [parts for parts in files if not any(part.startswith((".", "__")) for part in parts)]
    if not files:
        raise LeakgaugeError(f"{folder} holds no images. Lay them out as CLASS/image.png.")
    if loose := [parts[0] for parts in files if len(parts) == 1]:
        raise LeakgaugeError(f"{folder / loose[0]} is in no class's folder. Move it to one.")
    by_split = all(len(parts) > 2 and parts[0].lower() in _SPLITS for parts in files)
    labels = np.array([parts[1 if by_split else 0] for parts in files])
    pixels = _read_images([folder.joinpath(*parts) for parts in files], side)
    ids = np.array(["/".join(parts) for parts in files])
    return from_arrays(pixels, labels, ids, channels_first=False)


def resized(images: Iterable[Array], side: int) -> Array:
    """uint8 images, each H×W×C, as [N, side, side, C]."""
    return np.stack([np.asarray(_square(Image.fromarray(image), side)) for image in images])


def _square(image: Image.Image, side: int) -> Image.Image:
    return image.resize((side, side), Image.Resampling.BILINEAR)


def _read_images(paths: list[Path], side: int | None) -> Array:
    first = _read_image(paths[0], side)
    size = first.shape[:2]
    if len(paths) * size[0] * size[1] * 3 > MOST_BYTES:
        raise LeakgaugeError(
            f"These images unpack to more than the limit of {MOST_BYTES >> 30} GiB. "
            "Resize them on loading, as in FOLDER@32."
        )
    pixels = np.empty((len(paths), *size, 3), np.uint8)
    any_colour = False
    for row, path in enumerate(paths):
        image = _read_image(path, side)
        if image.shape[:2] != size:
            raise LeakgaugeError(
                f"{path} is {image.shape[1]}×{image.shape[0]} and {paths[0]} is "
                f"{size[1]}×{size[0]}. Resize them on loading, as in FOLDER@32."
            )
        pixels[row] = image
        any_colour |= image.shape[2] == 3
    return pixels if any_colour else pixels[..., :1]


def _read_image(path: Path, side: int | None) -> Array:
    try:
        with Image.open(path) as file:
            if file.mode.startswith(("I", "F")):
                raise LeakgaugeError(f"{path} has more than 8 bits a channel. Use an .npz file.")
            image = file.convert("L" if file.mode in ("1", "L", "LA") else "RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise LeakgaugeError(f"{path} is not a readable image: {error}.") from None
    return np.atleast_3d(np.asarray(_square(image, side) if side else image))
