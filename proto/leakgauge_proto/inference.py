"""The Open Inference Protocol: its messages, and arrays in and out of them."""

import math
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import numpy.typing as npt
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from leakgauge_proto.tensors import MalformedTensor, check_shape

SERVICE = "inference.GRPCInferenceService"

# A private pool: tritonclient and MLServer put a package of the same name in the default one.
_pool = descriptor_pool.DescriptorPool()
_stored = files(__package__).joinpath("inference.binpb").read_bytes()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(_stored).file[0])

# Each datatype's values, and the field of typed contents that holds them.
_DATATYPES: dict[str, tuple[np.dtype[Any], str | None]] = {
    "BOOL": (np.dtype(bool), "bools"),
    **{f"INT{8 * size}": (np.dtype(f"<i{size}"), "int32s") for size in (1, 2, 4)},
    "INT64": (np.dtype("<i8"), "int64s"),
    **{f"UINT{8 * size}": (np.dtype(f"<u{size}"), "uint32s") for size in (1, 2, 4)},
    "UINT64": (np.dtype("<u8"), "uint64s"),
    "FP16": (np.dtype("<f2"), None),
    "FP32": (np.dtype("<f4"), "floats"),
    "FP64": (np.dtype("<f8"), "doubles"),
    "BF16": (np.dtype("<f4"), None),  # numpy lacks it, so it is held as a float32
    "BYTES": (np.dtype(object), "texts"),
}
ONLY_RAW = frozenset(name for name, (_, field) in _DATATYPES.items() if field is None)
_PARAMETER_FIELDS = {bool: "flag", int: "integer", str: "text", float: "number"}


def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"inference.{name}"))


def dtype_of(datatype: str) -> np.dtype[Any]:
    if datatype not in _DATATYPES:
        raise MalformedTensor(f"a datatype is one of {', '.join(_DATATYPES)}")
    return _DATATYPES[datatype][0]


def datatype_of(dtype: np.dtype[Any]) -> str:
    return next((name for name, (known, _) in _DATATYPES.items() if known == dtype), "BYTES")


def parameters_of(holder: Any) -> dict[str, Any]:
    """The parameters of a message or a tensor, as plain values."""
    fields = {name: each.WhichOneof("value") for name, each in holder.parameters.items()}
    return {name: getattr(holder.parameters[name], f) for name, f in fields.items() if f}


def set_parameters(holder: Any, values: Mapping[str, Any]) -> None:
    """Sets those of `values` that a parameter can hold."""
    for name, value in values.items():
        if field := _PARAMETER_FIELDS.get(type(value)):
            setattr(holder.parameters[name], field, value)


def add_tensor(
    tensors: Any, raw: Any | None, name: str, array: npt.NDArray[Any], datatype: str = ""
) -> Any:
    """Appends to a message's `tensors`, and to its `raw` contents unless typed ones are wanted."""
    datatype = datatype or datatype_of(array.dtype)
    field, texts = _DATATYPES[datatype][1], None
    if datatype == "BYTES":
        texts = [(text or "").encode() for text in array.ravel().tolist()]
    if raw is None and field is None:
        return add_tensor(tensors, raw, name, array.astype(np.float32))
    tensor = tensors.add(name=name, datatype=datatype, shape=array.shape)
    if raw is None:
        getattr(tensor.contents, field or "").extend(texts or array.ravel().tolist())
    elif datatype == "BF16":
        raw.append(_to_bfloat16(array))
    elif texts is None:
        raw.append(array.tobytes())
    else:
        raw.append(b"".join(len(text).to_bytes(4, "little") + text for text in texts))
    return tensor


def read_tensors(tensors: Any, raw: Any) -> dict[str, npt.NDArray[Any]]:
    """Reads tensors into arrays, by name. Text is an array of Python strings."""
    if raw and (len(raw) != len(tensors) or any(each.contents.ByteSize() for each in tensors)):
        raise MalformedTensor("send raw contents for every tensor, or typed ones for every tensor")
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise MalformedTensor("two tensors share a name")
    return {each.name: _read(each, raw[n] if raw else None) for n, each in enumerate(tensors)}


def _read(tensor: Any, raw: bytes | None) -> npt.NDArray[Any]:
    check_shape(tensor.shape, "a tensor")
    dtype, field = dtype_of(tensor.datatype), _DATATYPES[tensor.datatype][1]
    typed = getattr(tensor.contents, field) if field else ()
    try:
        if tensor.datatype == "BYTES":
            texts = typed if raw is None else _length_prefixed(raw)
            values = np.array([text.decode() for text in texts], object)
        elif tensor.datatype == "BF16":
            values = (np.frombuffer(raw or b"", "<u2").astype("<u4") << 16).view(dtype)
        else:
            values = np.array(list(typed), dtype) if raw is None else np.frombuffer(raw, dtype)
    except (ValueError, OverflowError):
        raise MalformedTensor("a tensor's contents are not of its datatype") from None
    if values.size != math.prod(tensor.shape):
        raise MalformedTensor(f"a tensor has {values.size} values, which disagrees with its shape")
    return values.reshape(tensor.shape)


def _to_bfloat16(array: npt.NDArray[Any]) -> bytes:
    """The upper half of each float32, rounded to the nearest, and to the even one at a tie."""
    bits = np.where(np.isnan(array), np.nan, array).astype("<f4").view("<u4")
    return bytes(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes())


def _length_prefixed(raw: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        if end > len(raw):
            raise ValueError
        yield raw[start:end]
