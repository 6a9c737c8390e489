"""The Open Inference Protocol: its messages, and arrays in and out of them."""

import math
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from leakgauge_proto.tensors import MalformedTensor, check_shape

SERVICE = "inference.GRPCInferenceService"

# A private pool: tritonclient and MLServer put a package of the same name in the default one.
_pool = descriptor_pool.DescriptorPool()
_stored = files(__package__).joinpath("inference.binpb").read_bytes()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(_stored).file[0])


class _Datatype(NamedTuple):
    dtype: np.dtype[Any]
    field: str | None  # of a tensor's typed contents; None where it can only travel as raw bytes


_DATATYPES = {
    "BOOL": _Datatype(np.dtype(bool), "bools"),
    "INT8": _Datatype(np.dtype("<i1"), "int32s"),
    "INT16": _Datatype(np.dtype("<i2"), "int32s"),
    "INT32": _Datatype(np.dtype("<i4"), "int32s"),
    "INT64": _Datatype(np.dtype("<i8"), "int64s"),
    "UINT8": _Datatype(np.dtype("<u1"), "uint32s"),
    "UINT16": _Datatype(np.dtype("<u2"), "uint32s"),
    "UINT32": _Datatype(np.dtype("<u4"), "uint32s"),
    "UINT64": _Datatype(np.dtype("<u8"), "uint64s"),
    "FP16": _Datatype(np.dtype("<f2"), None),
    "FP32": _Datatype(np.dtype("<f4"), "floats"),
    "FP64": _Datatype(np.dtype("<f8"), "doubles"),
    "BF16": _Datatype(np.dtype("<f4"), None),  # numpy lacks it, so it is held as a float32
    "BYTES": _Datatype(np.dtype(object), "texts"),
}
ONLY_RAW = frozenset(name for name, datatype in _DATATYPES.items() if datatype.field is None)
_PARAMETER_FIELDS = {bool: "flag", int: "integer", str: "text", float: "number"}


def message(name: str) -> Any:
    """Returns the class of the message with this name in inference.proto."""
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"inference.{name}"))


def dtype_of(datatype: str) -> np.dtype[Any]:
    if datatype not in _DATATYPES:
        raise MalformedTensor(f"a datatype is one of {', '.join(_DATATYPES)}")
    return _DATATYPES[datatype].dtype


def datatype_of(dtype: np.dtype[Any]) -> str:
    for name, datatype in _DATATYPES.items():
        if datatype.dtype == dtype:
            return name
    return "BYTES"


def parameters_of(holder: Any) -> dict[str, Any]:
    """Returns the parameters of a message or a tensor, as plain values."""
    values = {}
    for name, parameter in holder.parameters.items():
        if field := parameter.WhichOneof("value"):
            values[name] = getattr(parameter, field)
    return values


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
    field = _DATATYPES[datatype].field
    if raw is not None:
        raw.append(_raw_contents(array, datatype))
        return tensors.add(name=name, datatype=datatype, shape=array.shape)
    if field is None:
        return add_tensor(tensors, None, name, array.astype(np.float32))
    values = _encoded_texts(array) if datatype == "BYTES" else array.ravel().tolist()
    tensor = tensors.add(name=name, datatype=datatype, shape=array.shape)
    getattr(tensor.contents, field).extend(values)
    return tensor


def _raw_contents(array: npt.NDArray[Any], datatype: str) -> bytes:
    if datatype == "BF16":
        return _to_bfloat16(array)
    if datatype == "BYTES":
        return b"".join(len(text).to_bytes(4, "little") + text for text in _encoded_texts(array))
    return array.tobytes()


def _encoded_texts(array: npt.NDArray[Any]) -> list[bytes]:
    return [(text or "").encode() for text in array.ravel().tolist()]


def read_tensors(tensors: Any, raw: Any) -> dict[str, npt.NDArray[Any]]:
    """Reads tensors into arrays, by name. Text is an array of Python strings."""
    if raw and (len(raw) != len(tensors) or any(sent.contents.ByteSize() for sent in tensors)):
        raise MalformedTensor("send raw contents for every tensor, or typed ones for every tensor")
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise MalformedTensor("two tensors share a name")
    return {
        tensor.name: _read(tensor, raw[place] if raw else None)
        for place, tensor in enumerate(tensors)
    }


def _read(tensor: Any, raw: bytes | None) -> npt.NDArray[Any]:
    check_shape(tensor.shape, "a tensor")
    dtype = dtype_of(tensor.datatype)
    field = _DATATYPES[tensor.datatype].field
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
    """Keeps the upper half of each float32, rounded to the nearest, or to even at a tie."""
    bits = np.where(np.isnan(array), np.nan, array).astype("<f4").view("<u4")
    return bytes(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes())


def _length_prefixed(raw: bytes) -> Iterator[bytes]:
    """Splits raw contents into texts, each of which follows its length in 4 bytes."""
    end = 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        if end > len(raw):
            raise ValueError
        yield raw[start:end]
