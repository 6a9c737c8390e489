"""Converts inputs between the form in which they travel and a model's own shape and scale."""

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
    if _has_channels_last(native, channels_last):
        height, width, channels = native
        return channels, height, width
    return native


def _normalises(options: Pixels) -> bool:
    return options.mean != (0,) or options.deviation != (1,)


def _native_shape(
    shape: tuple[int, ...], stated: tuple[int, ...], channels_last: bool
) -> tuple[int, ...]:
    """The shape that the model takes. Refuses a `stated` one that the inputs cannot be given."""
    ordered = (*shape[1:], shape[0]) if channels_last else shape
    native = stated if stated and min(stated) > 0 else ordered
    either_is_flat = min(len(native), len(shape)) == 1
    axes_agree = [size for size in native if size > 1] == [size for size in ordered if size > 1]
    if math.prod(native) != math.prod(shape) or not (either_is_flat or axes_agree):
        message = f"The model takes inputs of shape {native}, not {shape}."
        if len(shape) == 1:
            message += " In a table, every column but --label and --id is one."
        raise LeakgaugeError(message)
    return native


def _has_channels_last(native: tuple[int, ...], option: bool | None) -> bool:
    """What the user's `option` says, or else what the model's own shape suggests."""
    if option is not None:
        return option
    return len(native) == 3 and native[2] in CHANNEL_COUNTS and native[0] not in CHANNEL_COUNTS


@dataclass(frozen=True)
class Layout:
    """Converts inputs between the form in which they travel and a model's native form."""

    shape: tuple[int, ...]  # of one input as it travels
    native: tuple[int, ...]  # of one input as the model takes it
    channels_last: bool = False
    scale: Array | None = None  # [channels, 1, 1], with `offset`; None leaves values as they are
    offset: Array | None = None

    @classmethod
    def between(
        cls, shape: tuple[int, ...], port: Port | None, options: Pixels, is_array: bool = False
    ) -> "Layout":
        """The layout from inputs of this `shape` to a model's `port`, if it describes one."""
        if is_array:
            if options.pixels is not None or _normalises(options):
                raise LeakgaugeError("pixels, mean and deviation are for images, not plain arrays.")
            options = Pixels(pixels=1, channels_last=False)
        stated = port.shape[1:] if port else ()
        is_image = len(shape) == 3
        channels_last = is_image and _has_channels_last(stated, options.channels_last)
        native = _native_shape(shape, stated, channels_last)
        takes_bytes = port is not None and port.dtype == np.uint8
        pixels = options.pixels or (255 if takes_bytes else 1)
        if not is_image or (pixels == 1 and not _normalises(options)):
            return cls(shape, native, channels_last)
        if not {len(options.mean), len(options.deviation)} <= {1, shape[0]}:
            raise LeakgaugeError(f"Give one mean and deviation, or one for each of {shape[0]}.")
        mean = np.reshape(options.mean, (-1, 1, 1))
        deviation = np.reshape(options.deviation, (-1, 1, 1))
        return cls(shape, native, channels_last, pixels / deviation, -mean / deviation)

    def alternatives(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Other pixel options that the model may need, each as a flag and as a setting."""
        if len(self.shape) != 3:
            return
        pixels = 255 if self.scale is None else 1
        yield f"--model-option pixels={pixels}", {"pixels": pixels}
        if self.shape[0] > 1:
            last = not self.channels_last
            yield f"--model-option channels-last={str(last).lower()}", {"channels_last": last}

    def to_native(self, inputs: Array) -> Array:
        """Scales and reorders inputs for the model."""
        if are_cells(inputs):
            return inputs
        if self.scale is not None:
            inputs = (inputs * self.scale + self.offset).astype(np.float32)
        ordered = inputs.transpose(0, 2, 3, 1) if self.channels_last else inputs
        return np.ascontiguousarray(ordered).reshape(len(inputs), *self.native)

    def from_native(self, native: Array) -> Array:
        """Undoes `to_native`. Pixels that only rounding took out of [0, 1] are put back."""
        inputs = self._reordered(native)
        if self.scale is None:
            return inputs
        unit: Array = (inputs - self.offset) / self.scale
        return unit.clip(0, 1) if np.abs(unit - 0.5).max() < 0.5 + _ROUNDING else unit

    def gradient_from_native(self, gradient: Array) -> Array:
        """Turns a gradient by native inputs into one by the inputs as they travel."""
        return np.asarray(self._reordered(gradient) * (1 if self.scale is None else self.scale))

    def _reordered(self, native: Array) -> Array:
        if not self.channels_last:
            return native.reshape(-1, *self.shape)
        return native.reshape(-1, *self.shape[1:], self.shape[0]).transpose(0, 3, 1, 2)
