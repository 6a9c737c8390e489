"""Arrays to Tensor messages and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from leakgauge_proto import prediction_pb2 as wire

_DTYPES: dict[int, np.dtype[Any]] = {
    wire.DTYPE_FLOAT32: np.dtype("<f4"),
    wire.DTYPE_INT64: np.dtype("<i8"),
}
_MAX_DIMENSIONS = 8


class MalformedTensor(ValueError):
    """A tensor that cannot be read. The message never repeats its values."""


def encode(array: npt.NDArray[Any], into: wire.Tensor | None = None) -> wire.Tensor:
    """Encodes integers as int64, and other numbers as float32. `into` saves a copy."""
    tensor = wire.Tensor() if into is None else into
    dtype = wire.DTYPE_INT64 if array.dtype.kind in "iu" else wire.DTYPE_FLOAT32
    tensor.dtype = dtype
    tensor.data = array.astype(_DTYPES[dtype], copy=False).tobytes()
    tensor.shape.extend(array.shape)
    return tensor


def decode(tensor: wire.Tensor, expected: wire.DType, name: str) -> npt.NDArray[Any]:
    """Returns a read-only view of the message's bytes. An error calls the tensor `name`."""
    dtype = _DTYPES[expected]
    if tensor.dtype != expected:
        raise MalformedTensor(f"{name} must be a tensor of dtype {dtype.name}")
    # Copied once, since each reading of a message's field is slow. One too many shows a long one.
    shape = tensor.shape[: _MAX_DIMENSIONS + 1]
    check_shape(shape, name)
    data = tensor.data
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise MalformedTensor(f"{name} has {len(data)} bytes, which disagrees with its shape")
    return np.frombuffer(data, dtype).reshape(shape)


def check_shape(shape: Sequence[int], name: str) -> None:
    if not 1 <= len(shape) <= _MAX_DIMENSIONS:
        raise MalformedTensor(f"{name} must have 1 to {_MAX_DIMENSIONS} dimensions")
    if min(shape) < 1:
        raise MalformedTensor(f"{name} is empty or has a negative dimension")
