"""Images: [channels, height, width], with pixels from 0 to 1."""

import math
from collections.abc import Collection

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.inputs.alterations import Alterations, ImageAlterations
from leakgauge_models.inputs.base import InputKind, InvalidInputs
from leakgauge_models.inputs.disguises import AIMED_STEPS, Disguise, disguised_images
from leakgauge_models.inputs.embeddings import Embedding, ImageEmbedding
from leakgauge_models.inputs.layout import CHANNEL_COUNTS
from leakgauge_models.inputs.new_records import near_pairs
from leakgauge_models.inputs.protocols import InputRecords
from leakgauge_models.inputs.search_spaces import UnitSpace, UnitSpaces

_SHIFTS = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)]
_GRID = 8
_HEAVY_NOISE = Disguise(noise=0.4)
_COMPARED_SIDE = 32  # near images are found on at most this many pixels a side
# A new image stays nearer to its own image than to the other. So a student is taught, just there,
# by a teacher that never saw that image, which undoes what the other teachers learned of it.
_BLEND = (0.1, 0.5)
_VALUES_AT_ONCE = 2**22


class Images(InputKind):
    """Records of pixels, which may be mirrored and shifted without changing their label."""

    name = "images"
    bounds = ((0.0,), (1.0,))
    default_arch = "cnn"
    views = 2 * len(_SHIFTS)
    disguises = ("mirror", "blur", "brightness", "noise", "pixel", *AIMED_STEPS)

    @classmethod
    def claims(cls, shape: tuple[int, ...], columns: tuple[str, ...] | None) -> bool:
        return len(shape) in (2, 3)  # a user's grey images may have no axis of channels

    @classmethod
    def could_hold(cls, x: Array) -> bool:
        """Tells signals from grey images by their values. Others are images, perhaps misscaled."""
        if x.ndim != 3:
            return True
        if not x.min() >= 0:
            return False
        high = x.max()
        return bool(high <= 1 or (high <= 255 and not (x % 1).any()))

    @classmethod
    def from_array(cls, x: Array, channels_first: bool | None) -> Array:
        if x.dtype.kind in "bf":
            x = super().from_array(x, channels_first)
        return _pixels(_channels_first(x, channels_first))

    def value_range(self, x: Array) -> tuple[tuple[float, ...], ...]:
        return self.bounds

    def made_up(self, unit: Array, text: Collection[str]) -> Array:
        return unit

    def validated(self, inputs: Array) -> Array:
        low = self.spec.low[0]
        high = self.spec.high[0]
        if not (low <= inputs.min() and inputs.max() <= high):
            super().validated(inputs)
            raise InvalidInputs(f"pixels must lie in [{low:g}, {high:g}]")
        return inputs

    def coarsened(self, fingerprints: Array) -> Array:
        """Rounds to 8 bits a pixel, however the image was scaled to floats."""
        scaled = fingerprints * 255.0
        scaled += 0.5
        return scaled.astype(np.uint8)

    def embedding(self, ordinary: InputRecords) -> Embedding:
        return ImageEmbedding(self.coarse_records(ordinary))

    def disguised(
        self, data: InputRecords, disguise: Disguise, random: np.random.Generator
    ) -> Array:
        """Alters the images. Those of 8 bits stay so, as a client's files would."""
        altered = (disguised_images(batch, disguise, random) for batch in data.batches(256))
        if data.x.dtype == np.uint8:
            return np.concatenate([self.coarsened(batch) for batch in altered])
        return np.concatenate(list(altered))

    def alterations(self, data: InputRecords, embedding: Embedding) -> Alterations:
        assert isinstance(embedding, ImageEmbedding)
        return ImageAlterations(embedding, has_8_bits=data.x.dtype == np.uint8)

    def made_like(self, data: InputRecords, rows: Array, random: np.random.Generator) -> Array:
        return disguised_images(data.inputs(rows), _HEAVY_NOISE, random)

    def new_records(self, data: InputRecords, copies: int, random: np.random.Generator) -> Array:
        """Blends each image with a near one. Those of 8 bits stay so, to save memory."""
        x = data.x
        down, across = (math.ceil(side / _COMPARED_SIDE) for side in x.shape[2:])
        thumbnails = x[:, :, ::down, ::across].reshape(len(x), -1).astype(np.float32)
        own, partners = near_pairs(thumbnails, copies, random)
        parts = random.uniform(*_BLEND, (len(own), 1, 1, 1)).astype(np.float32)
        new = np.empty((len(own), *x.shape[1:]), x.dtype)
        at_once = max(1, _VALUES_AT_ONCE // x[0].size)
        for start in range(0, len(new), at_once):
            rows = slice(start, start + at_once)
            images = data.inputs(own[rows])
            blends = images + parts[rows] * (data.inputs(partners[rows]) - images)
            new[rows] = self.coarsened(blends) if x.dtype == np.uint8 else blends
        return new

    def canaries(self, data: InputRecords, count: int, random: np.random.Generator) -> Array:
        # Black or white by lot. A network learns these far sooner than mislabelled images.
        return random.integers(2, size=(count, *self.spec.shape), dtype=np.uint8).astype("f4")

    def features(self, data: InputRecords) -> dict[str, Array]:
        by_batch = [_statistics(batch) for batch in data.batches(256)]
        return {name: np.concatenate([part[name] for part in by_batch]) for name in by_batch[0]}

    def search_space(self, record: Array) -> UnitSpace:
        return UnitSpace(record)

    def search_spaces(self, records: Array) -> UnitSpaces:
        return UnitSpaces(records)

    def view(self, inputs: Array, number: int) -> Array:
        """Mirrors the image in odd views, and shifts each further pair of views by a pixel."""
        if number == 0:
            return inputs
        down, across = _SHIFTS[number // 2]
        height, width = inputs.shape[2:]
        rows = (np.arange(height) - down).clip(0, height - 1)
        columns = (np.arange(width) - across).clip(0, width - 1)
        return inputs.take(rows, axis=2).take(columns[::-1] if number % 2 else columns, axis=3)


def _channels_first(x: Array, first: bool | None) -> Array:
    if x.ndim == 3:
        return x[:, None]
    if first is None:
        first = x.shape[1] in CHANNEL_COUNTS
        last = x.shape[3] in CHANNEL_COUNTS
        if first == last:
            raise LeakgaugeError(
                f"x has shape {x.shape}, which does not show the axis of its channels. "
                "Add channels_first=True or False to the file."
            )
    return x if first else x.transpose(0, 3, 1, 2)


def _pixels(x: Array) -> Array:
    top = 1 if x.dtype == np.float32 else 255
    if x.min() < 0 or x.max() > top:
        raise LeakgaugeError(
            f"x's pixels run from {x.min():g} to {x.max():g}. Save them unnormalised: "
            "as uint8 from 0 to 255, or as floats from 0 to 1. If they are to reach the model as "
            "they are, add array=True to the file."
        )
    return x if x.dtype == np.float32 else x.astype(np.uint8, copy=False)


def _statistics(images: Array) -> dict[str, Array]:
    """Measures in which blur, compression and rescaling show, as they do in no one pixel."""
    down, across = (max(1, side // _GRID) for side in images.shape[2:])
    steps = [
        np.abs(np.diff(images, order, axis)).mean(axis=(2, 3))
        for order in (1, 2, 3)
        for axis in (2, 3)
        if images.shape[axis] > order
    ]
    ratios = [finer / (coarser + 1e-9) for coarser, finer in zip(steps, steps[2:], strict=False)]
    tones = [reduce(images, axis=(2, 3)) for reduce in (np.mean, np.std, np.min, np.max)]
    return {
        "the images' sharpness": np.concatenate([np.zeros((len(images), 1)), *steps, *ratios], 1),
        "the images' brightness and contrast": np.concatenate(tones, axis=1),
        "the images' content": images[:, :, ::down, ::across].reshape(len(images), -1),
    }
