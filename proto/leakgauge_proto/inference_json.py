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

LENGTH_HEADER, BINARY_EXTENSION = "inference-header-content-length", "binary_tensor_data"
_LARGE_BYTES, _MAX_KEYS = 2**14, 8
_VALUES_AT_ONCE = 2**12
_SIZE = "binary_data_size"
_FORM = "{} must be a list of tensors, each with a name, a datatype, a shape and data"


def read_inference(message: Any, body: bytes, json_length: str | None) -> Any:
    """Fills an empty ModelInferRequest or ModelInferResponse, with raw contents."""
    side, tensors, raw = _tensors_of(message)
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 12):
        raise MalformedTensor(f"{LENGTH_HEADER} must be a number")
    end = len(body) if json_length is None else int(json_length)
    document, binary = _document(body[:end], side), BytesIO(body[end:])
    try:
        message.id, message.model_version = (document.get(k) or "" for k in ("id", "model_version"))
        inference.set_parameters(message, document.get("parameters") or {})
        for each in document[side]:
            name, datatype, parameters = (
                each["name"],
                each["datatype"],
                each.get("parameters") or {},
            )
            if _SIZE in parameters:
                tensor = tensors.add(name=name, datatype=datatype)
                raw.append(binary.read(parameters[_SIZE]))
            elif "shared_memory_region" in parameters:
                raise MalformedTensor("shared_memory_region is not supported")
            else:
                values = _values(each["data"], datatype)
                tensor = inference.add_tensor(tensors, raw, name, values, datatype)
            tensor.shape[:] = each["shape"]
            inference.set_parameters(tensor, parameters)
        for each in document.get("outputs") or () if side == "inputs" else ():
            wanted = message.outputs.add(name=each["name"])
            inference.set_parameters(wanted, each.get("parameters") or {})
    except MalformedTensor:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise MalformedTensor(_FORM.format(side)) from None
    if binary.read(1):
        raise MalformedTensor(f"there are more bytes than each {_SIZE} accounts for")
    return message


def write_inference(
    message: Any, binary: Collection[str] = (), shortest: bool = False
) -> tuple[bytes, dict[str, str]]:
    """Gives the body and headers for a message with raw contents.

    Tensors named in `binary` follow the JSON as bytes. With `shortest`, which is slower, a float32
    has no more digits than it needs.
    """
    side, tensors, raw = _tensors_of(message)
    document = {"id": message.id} if message.id else {}
    if side == "outputs":
        document["model_name"] = message.model_name
        document |= {"model_version": message.model_version} if message.model_version else {}
    elif message.outputs:
        document["outputs"] = [_with_parameters(o, {"name": o.name}) for o in message.outputs]
    document[side], after, arrays = [], [], inference.read_tensors(tensors, raw)
    for tensor, contents in zip(tensors, raw, strict=True):
        each = {"name": tensor.name, "datatype": tensor.datatype, "shape": [*tensor.shape]}
        document[side].append(_with_parameters(tensor, each))
        if tensor.name in binary:
            each.setdefault("parameters", {})[_SIZE] = len(contents)
            after.append(contents)
        else:
            values = arrays[tensor.name].ravel()
            is_narrow = shortest and values.dtype.kind == "f"
            each["data"] = _shortest(values) if is_narrow else values.tolist()
    head = json_bodies.dump(_with_parameters(message, document))
    if not after:
        return head, {"content-type": "application/json"}
    headers = {"content-type": "application/octet-stream", LENGTH_HEADER: str(len(head))}
    return b"".join([head, *after]), headers


def _shortest(values: npt.NDArray[Any]) -> list[float]:
    """Each number with no more digits than its type needs. In parts, since text takes much room."""
    parts = np.array_split(values, len(values) // _VALUES_AT_ONCE + 1)
    return [value for part in parts for value in part.astype(str).astype(float).tolist()]


def as_document(message: Any) -> dict[str, Any]:
    """Metadata as JSON has it. Protobuf's own form would write the numbers of a shape as text."""

    def plain(field: Any, value: Any) -> Any:
        if field.enum_type:
            return field.enum_type.values_by_number.get(value, field.enum_type.values[0]).name
        return as_document(value) if field.message_type else value

    held = {field: getattr(message, field.name) for field in message.DESCRIPTOR.fields}
    return {
        field.name: [plain(field, each) for each in value]
        if field.is_repeated
        else plain(field, value)
        for field, value in held.items()
    }


def _document(body: bytes, side: str) -> Any:
    """Parses a message. One large tensor's numbers go straight into an array, four times faster."""
    if len(body) > _LARGE_BYTES:
        with suppress(AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return _with_one_array(simdjson.Parser().parse(body), side)
    return json_bodies.parse(body)


def _with_one_array(whole: Any, side: str) -> dict[str, Any]:
    (tensor,) = whole[side]
    if max(len(whole), len(tensor)) > _MAX_KEYS or tensor["datatype"] == "BYTES":
        raise ValueError
    data = np.frombuffer(tensor["data"].as_buffer(of_type="d"))
    return _fields(whole, side) | {side: [_fields(tensor, "data") | {"data": data}]}


def _fields(held: Any, left_out: str) -> dict[str, Any]:
    values = ((key, held[key]) for key in held if key != left_out)
    return {
        key: json_bodies.parse(each.mini) if hasattr(each, "mini") else each for key, each in values
    }


def _tensors_of(message: Any) -> tuple[str, Any, Any]:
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
    given = json_bodies.numbers(data).ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        values = given.astype(dtype)
    if dtype.kind != "f" and (values != given).any():
        raise MalformedTensor("a tensor's contents are not of its datatype")
    return values
