"""The Open Inference Protocol's messages in their REST form, with its binary extension."""

from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np
import numpy.typing as npt
import simdjson

from leakgauge_proto import inference, json_bodies
from leakgauge_proto.tensors import MalformedTensor

LENGTH_HEADER = "inference-header-content-length"
BINARY_EXTENSION = "binary_tensor_data"
_LARGE_BYTES = 2**14
_MAX_KEYS = 8
_VALUES_AT_ONCE = 2**12
_SIZE = "binary_data_size"
_FORM = "{} must be a list of tensors, each with a name, a datatype, a shape and data"


def read_inference(message: Any, body: bytes, json_length: str | None) -> Any:
    """Fills an empty ModelInferRequest or ModelInferResponse, with raw contents.

    `json_length` is the header that says where the JSON ends, if bytes of tensors follow it.
    """
    side, tensors, raw = _tensors_of(message)
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 12):
        raise MalformedTensor(f"{LENGTH_HEADER} must be a number")
    end = len(body) if json_length is None else int(json_length)
    document = _document(body[:end], side)
    binary = BytesIO(body[end:])
    try:
        message.id = document.get("id") or ""
        message.model_version = document.get("model_version") or ""
        inference.set_parameters(message, document.get("parameters") or {})
        for entry in document[side]:
            _read_tensor(entry, binary, tensors, raw)
        if side == "inputs":
            for entry in document.get("outputs") or ():
                wanted = message.outputs.add(name=entry["name"])
                inference.set_parameters(wanted, entry.get("parameters") or {})
    except MalformedTensor:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise MalformedTensor(_FORM.format(side)) from None
    if binary.read(1):
        raise MalformedTensor(f"there are more bytes than each {_SIZE} accounts for")
    return message


def _read_tensor(entry: Any, binary: BytesIO, tensors: Any, raw: Any) -> None:
    """Adds one tensor to a message. Its values are in its JSON entry, or next in `binary`."""
    name = entry["name"]
    datatype = entry["datatype"]
    parameters = entry.get("parameters") or {}
    if _SIZE in parameters:
        tensor = tensors.add(name=name, datatype=datatype)
        raw.append(binary.read(parameters[_SIZE]))
    elif "shared_memory_region" in parameters:
        raise MalformedTensor("shared_memory_region is not supported")
    else:
        values = _values(entry["data"], datatype)
        tensor = inference.add_tensor(tensors, raw, name, values, datatype)
    tensor.shape[:] = entry["shape"]
    inference.set_parameters(tensor, parameters)


def write_inference(
    message: Any,
    binary: Collection[str] = (),
    shortest: bool = False,
    always_parameters: bool = False,
) -> tuple[bytes, dict[str, str]]:
    """Gives the body and headers for a message with raw contents.

    Tensors named in `binary` follow the JSON as bytes. With `shortest`, which is slower, a float32
    has no more digits than it needs. With `always_parameters`, that key is written even if empty.
    """
    side, tensors, raw = _tensors_of(message)
    document = {"id": message.id} if message.id else {}
    if side == "outputs":
        document["model_name"] = message.model_name
        if message.model_version:
            document["model_version"] = message.model_version
    elif message.outputs:
        document["outputs"] = [
            _with_parameters(wanted, {"name": wanted.name}) for wanted in message.outputs
        ]
    arrays = inference.read_tensors(tensors, raw)
    document[side] = []
    after = []
    for tensor, contents in zip(tensors, raw, strict=True):
        entry = {"name": tensor.name, "datatype": tensor.datatype, "shape": list(tensor.shape)}
        document[side].append(_with_parameters(tensor, entry))
        if tensor.name in binary:
            entry.setdefault("parameters", {})[_SIZE] = len(contents)
            after.append(contents)
        else:
            values = arrays[tensor.name].ravel()
            is_narrow = shortest and values.dtype.kind == "f"
            entry["data"] = _shortest(values) if is_narrow else values.tolist()
    if always_parameters:
        document["parameters"] = {}
    head = json_bodies.dump(_with_parameters(message, document))
    if not after:
        return head, {"content-type": "application/json"}
    headers = {"content-type": "application/octet-stream", LENGTH_HEADER: str(len(head))}
    return b"".join([head, *after]), headers


def _shortest(values: npt.NDArray[Any]) -> list[float]:
    """Drops the digits that the numbers' type does not need. It works in parts, to save memory."""
    parts = np.array_split(values, len(values) // _VALUES_AT_ONCE + 1)
    return [value for part in parts for value in part.astype(str).astype(float).tolist()]


def as_document(message: Any) -> dict[str, Any]:
    """Turns metadata into JSON. Protobuf's own way would write the numbers of a shape as text."""

    def plain(field: Any, value: Any) -> Any:
        if field.enum_type:
            return field.enum_type.values_by_number.get(value, field.enum_type.values[0]).name
        return as_document(value) if field.message_type else value

    document: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            document[field.name] = [plain(field, item) for item in value]
        else:
            document[field.name] = plain(field, value)
    return document


def _document(body: bytes, side: str) -> Any:
    """Parses a message. One large tensor's numbers go straight into an array, four times faster."""
    if len(body) > _LARGE_BYTES:
        with suppress(AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return _with_one_array(simdjson.Parser().parse(body), side)
    return json_bodies.parse(body)


def _with_one_array(whole: Any, side: str) -> dict[str, Any]:
    """Reads a message of one tensor of numbers from simdjson. Any other raises an error."""
    (tensor,) = whole[side]
    if max(len(whole), len(tensor)) > _MAX_KEYS or tensor["datatype"] == "BYTES":
        raise ValueError
    data = np.frombuffer(tensor["data"].as_buffer(of_type="d"))
    return _fields(whole, side) | {side: [_fields(tensor, "data") | {"data": data}]}


def _fields(parsed: Any, left_out: str) -> dict[str, Any]:
    """Turns an object of simdjson's into plain Python, but for one key."""
    fields = {}
    for key in parsed:
        if key != left_out:
            value = parsed[key]
            # A nested value goes through our usual parser, which bounds its depth.
            fields[key] = json_bodies.parse(value.mini) if hasattr(value, "mini") else value
    return fields


def _tensors_of(message: Any) -> tuple[str, Any, Any]:
    """Returns the JSON key of a message's tensors, those tensors, and their raw contents."""
    if message.DESCRIPTOR.name == "ModelInferRequest":
        return "inputs", message.inputs, message.raw_input_contents
    return "outputs", message.outputs, message.raw_output_contents


def _with_parameters(holder: Any, document: dict[str, Any]) -> dict[str, Any]:
    if holder.parameters:
        document["parameters"] = inference.parameters_of(holder)
    return document


def _values(data: Any, datatype: str) -> npt.NDArray[Any]:
    dtype = inference.dtype_of(datatype)
    if datatype == "BYTES":
        texts = np.array(data, object).ravel()
        if not all(isinstance(text, str | None) for text in texts):
            raise MalformedTensor("a tensor's contents are not of its datatype")
        return texts
    numbers = json_bodies.numbers(data).ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        values = numbers.astype(dtype)
    if dtype.kind != "f" and (values != numbers).any():
        raise MalformedTensor("a tensor's contents are not of its datatype")
    return values
