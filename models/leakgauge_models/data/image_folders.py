"""An image folder: CLASS/image, or SPLIT/CLASS/image."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from leakgauge_models.common import Array, LeakgaugeError, say
from leakgauge_models.data.arrays import from_arrays
from leakgauge_models.data.dataset import MAX_BYTES, Dataset

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__"}
_UNREADABLE = OSError, ValueError, SyntaxError, Image.DecompressionBombError
Parts = tuple[str, ...]  # a path below the folder
Crop = Callable[[Image.Image], Array]  # gives uint8 H×W×C


def load_folder(folder: Path, side: int | None = None, crop: Crop | None = None) -> Dataset:
    """Reads an image folder. Ids are relative paths, and `side` or `crop` resizes each image."""
    if crop is None:
        crop = partial(_square, side=side) if side else np.asarray
    # As in torchvision's ImageFolder, links are followed and EXIF rotation is not applied.
    found = sorted(_files(folder, (), frozenset()))
    files = [parts for parts in found if _is_image(parts)]
    if not files:
        raise LeakgaugeError(
            f"{folder} holds no images ({', '.join(sorted(_SUFFIXES))}). "
            "Lay them out as CLASS/image.png."
        )
    if loose := [parts[0] for parts in files if len(parts) == 1]:
        raise LeakgaugeError(f"{folder / loose[0]} is in no class's folder. Move it to one.")
    by_split = all(len(parts) > 2 and parts[0].lower() in _SPLITS for parts in files)
    labels = np.array([parts[1 if by_split else 0] for parts in files])
    pixels, rotated = _read_images([folder.joinpath(*parts) for parts in files], crop)
    ids = np.array(["/".join(parts) for parts in files])
    notes = [f"In {folder.resolve().name}, {note}" for note in _notes(found, rotated)]
    for note in notes:
        say(note)
    return replace(from_arrays(pixels, labels, ids, channels_first=False), notes=tuple(notes))


def image_sizes(folder: Path) -> Iterator[tuple[int, int]]:
    """Each readable image's width and height, from its header alone."""
    for parts in filter(_is_image, _files(folder, (), frozenset())):
        with suppress(*_UNREADABLE), Image.open(folder.joinpath(*parts)) as image:
            yield image.size


def _files(root: Path, parts: Parts, above: frozenset[Path]) -> Iterator[Parts]:
    """Lists the files below a folder. A link to a folder that holds it counts as a file."""
    path = root.joinpath(*parts)
    if not path.is_dir() or path.resolve() in above:
        yield parts
        return
    for entry in path.iterdir():
        yield from _files(root, (*parts, entry.name), above | {path.resolve()})


def _is_hidden(parts: Parts) -> bool:
    return any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in parts)


def _is_image(parts: Parts) -> bool:
    return not _is_hidden(parts) and Path(parts[-1]).suffix.lower() in _SUFFIXES


def _why_skipped(parts: Parts) -> str:
    if _is_hidden(parts):
        return "hidden"
    return Path(parts[-1]).suffix.lower()[:8] or "with no extension"


def _notes(found: list[Parts], rotated: int) -> Iterator[str]:
    """Counts skipped and rotated files. It names none, since an audit's page repeats this."""
    skipped = Counter(_why_skipped(parts) for parts in found if not _is_image(parts))
    if skipped:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in skipped.most_common(6))
        yield (
            f"{skipped.total():,} of {len(found):,} files were skipped ({kinds}). "
            f"Only {', '.join(sorted(_SUFFIXES))} are read."
        )
    if rotated:
        yield (
            f"{rotated:,} images have an EXIF rotation. It is not applied, as in torchvision. "
            "If training applied it, save the images upright."
        )


def resized(images: Iterable[Array], side: int) -> Array:
    """Resizes uint8 images, each H×W×C, to [N, side, side, C]."""
    return np.stack([_square(Image.fromarray(image), side) for image in images])


def _square(image: Image.Image, side: int) -> Array:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _read_images(paths: list[Path], crop: Crop) -> tuple[Array, int]:
    """Reads the images' pixels, and counts those that ask to be rotated."""
    first, _ = _read_image(paths[0], crop)
    size = first.shape[:2]
    if len(paths) * size[0] * size[1] * 3 > MAX_BYTES:
        raise LeakgaugeError(
            f"These images unpack to more than the limit of {MAX_BYTES >> 30} GiB. "
            "Resize them on loading, as in FOLDER@32."
        )
    pixels = np.empty((len(paths), *size, 3), np.uint8)
    any_colour = False
    rotated = 0
    for row, path in enumerate(paths):
        image, is_rotated = _read_image(path, crop)
        rotated += is_rotated
        if image.shape[:2] != size:
            raise LeakgaugeError(
                f"{path} is {image.shape[1]}×{image.shape[0]} and {paths[0]} is "
                f"{size[1]}×{size[0]}. Resize them on loading, as in FOLDER@32."
            )
        pixels[row] = image
        any_colour |= image.shape[2] == 3
    return pixels if any_colour else pixels[..., :1], rotated


def _read_image(path: Path, crop: Crop) -> tuple[Array, bool]:
    try:
        with Image.open(path) as file:
            if file.mode.startswith(("I", "F")):
                raise LeakgaugeError(f"{path} has more than 8 bits a channel. Use an .npz file.")
            image = file.convert("L" if file.mode in ("1", "L", "LA") else "RGB")
            is_rotated = file.getexif().get(ExifTags.Base.Orientation, 1) not in (0, 1)
    except _UNREADABLE as error:
        raise LeakgaugeError(f"{path} is not a readable image: {error}.") from None
    return np.atleast_3d(crop(image)), is_rotated
