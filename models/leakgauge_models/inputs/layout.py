"""Between inputs as they travel and a model's own shape and scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.common.settings import CommaSeparated, Settings
from leakgauge_models.inputs.cells import are_cells

CHANNEL_COUNTS = (1, 3, 4)
_ROUNDING = 1e-4


class Port(NamedTuple):
    """One of a model's inputs or outputs. The shape counts rows first; -1 is any size."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def is_single(self) -> bool:
        """Whether it has one value a row."""
        return self.shape[1:] in ((), (1,))


class Pixels(Settings):
    """How an image reaches the model: as (x · pixels − mean) / deviation."""

    pixels: int | None = Field(default=None, ge=1)
    mean: Annotated[tuple[float, ...], CommaSeparated, Field(min_length=1)] = (0.0,)
    deviation: Annotated[
        tuple[Annotated[float, Field(gt=0)], ...], CommaSeparated, Field(min_length=1)
    ] = (1.0,)
    channels_last: bool | None = None


def wire_shape(native: tuple[int, ...], channels_last: bool | None) -> tuple[int, ...] | None:
    """One input's shape on the wire, from the model's own. None where that does not tell."""
    if not native or min(native) < 1:
        return None
    if len(native) == 2:
        return (1, *native)
    if len(native) != 3:
        return (math.prod(native),)
    last = _looks_channels_last(native) if channels_last is None else channels_last
    return (native[2], *native[:2]) if last else native


def _looks_channels_last(native: tuple[int, ...]) -> bool:
    return len(native) == 3 and native[2] in CHANNEL_COUNTS and native[0] not in CHANNEL_COUNTS


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    native: tuple[int, ...]
    channels_last: bool = False
    scale: Array | None = None  # [channels, 1, 1], with `offset`; None leaves values as they are
    offset: Array | None = None

    @classmethod
    def between(
        cls, shape: tuple[int, ...], port: Port | None, options: Pixels, is_array: bool = False
    ) -> "Layout":
        if is_array and (options.pixels, options.mean, options.deviation) != (None, (0,), (1,)):
            raise LeakgaugeError("pixels, mean and deviation are for images, not plain arrays.")
        if is_array:
            options = Pixels(pixels=1, channels_last=False)
        stated = port.shape[1:] if port else ()
        last = len(shape) == 3 and (
            _looks_channels_last(stated) if options.channels_last is None else options.channels_last
        )
        ordered = (*shape[1:], shape[0]) if last else shape
        native = stated if stated and min(stated) > 0 else ordered
        squeezed = [[size for size in each if size > 1] for each in (native, ordered)]
        flat = min(len(native), len(shape)) == 1
        if math.prod(native) != math.prod(shape) or not (flat or squeezed[0] == squeezed[1]):
            hint = " In a table, every column but --label and --id is one." * (len(shape) == 1)
            raise LeakgaugeError(f"The model takes inputs of shape {native}, not {shape}.{hint}")
        pixels = options.pixels or (255 if port and port.dtype == np.uint8 else 1)
        if len(shape) != 3 or (pixels, options.mean, options.deviation) == (1, (0,), (1,)):
            return cls(shape, native, last)
        if not {len(options.mean), len(options.deviation)} <= {1, shape[0]}:
            raise LeakgaugeError(f"Give one mean and deviation, or one for each of {shape[0]}.")
        mean, deviation = (np.reshape(v, (-1, 1, 1)) for v in (options.mean, options.deviation))
        return cls(shape, native, last, pixels / deviation, -mean / deviation)

    def alternatives(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Other pixel options that the model may need, each as a flag and as a setting."""
        if len(self.shape) == 3:
            pixels, last = 255 if self.scale is None else 1, not self.channels_last
            yield f"--model-option pixels={pixels}", {"pixels": pixels}
            if self.shape[0] > 1:
                yield f"--model-option channels-last={str(last).lower()}", {"channels_last": last}

    def to_native(self, inputs: Array) -> Array:
        if are_cells(inputs):
            return inputs
        if self.scale is not None:
            inputs = (inputs * self.scale + self.offset).astype(np.float32)
        ordered = inputs.transpose(0, 2, 3, 1) if self.channels_last else inputs
        return np.ascontiguousarray(ordered).reshape(len(inputs), *self.native)

    def from_native(self, native: Array) -> Array:
        inputs = self._reordered(native)
        if self.scale is None:
            return inputs
        unit: Array = (inputs - self.offset) / self.scale
        return unit.clip(0, 1) if np.abs(unit - 0.5).max() < 0.5 + _ROUNDING else unit

    def gradient_from_native(self, gradient: Array) -> Array:
        return np.asarray(self._reordered(gradient) * (1 if self.scale is None else self.scale))

    def _reordered(self, native: Array) -> Array:
        if not self.channels_last:
            return native.reshape(-1, *self.shape)
        return native.reshape(-1, *self.shape[1:], self.shape[0]).transpose(0, 3, 1, 2)
