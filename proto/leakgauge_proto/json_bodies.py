"""JSON bodies, and arrays from their lists."""

from typing import Any

import numpy as np
import numpy.typing as npt
from pydantic_core import from_json, to_json

from leakgauge_proto.tensors import MalformedTensor

MAX_NESTING = 200  # the parser's own limit. It stops there, and reads no further


def parse(body: bytes) -> Any:
    """Parses a body. NaN is allowed, since the clients of model servers write it."""
    try:
        return from_json(body, cache_strings=False)
    except ValueError as error:
        if "recursion" in str(error):
            raise MalformedTensor(f"JSON may be nested {MAX_NESTING} deep") from None
        raise MalformedTensor(f"the body is not JSON: {error}") from None


def dump(document: Any, nan_as_null: bool = True) -> bytes:
    return to_json(document, inf_nan_mode="null" if nan_as_null else "constants")


def numbers(values: Any) -> npt.NDArray[np.float64]:
    """Reads nested lists of numbers. A null is NaN."""
    try:
        return np.asarray(values, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise MalformedTensor("the values must be numbers, in lists of equal length") from None
