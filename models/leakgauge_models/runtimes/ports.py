"""Models that list their inputs and outputs as named, typed tensors, which we call ports."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgauge_models.common import Array, InputsRefused, LeakgaugeError, label_text, some_of
from leakgauge_models.inputs import Columns, Port, as_matrix, kind_of_columns
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.tasks import OutputKind


class RuntimeWithPorts(Runtime):
    """What an ONNX graph and a server of the Open Inference Protocol have in common."""

    def take_ports(self, inputs: Sequence[Port], outputs: Sequence[Port], name: str | None) -> str:
        """Notes the ports, and returns the name of the output to read.

        Several inputs are taken for a table's columns. `name` is the user's choice of output.
        """
        self.inputs = inputs
        if len(inputs) > 1:
            if not all(port.is_single for port in inputs):
                raise LeakgaugeError(
                    "The model has several inputs that are not single columns: "
                    f"{some_of(port.name for port in inputs)}. Wrap it in a module:function."
                )
            self.columns = tuple(port.name for port in inputs)
        if not outputs:
            return name or ""
        chosen = choose_output(outputs, name, self.outputs)
        if chosen.dtype.kind != "f" and chosen.is_single and not self.predicts_numbers:
            self.outputs = "labels"
        elif len(chosen.shape) == 2 and chosen.shape[1] > 0:
            self.width = chosen.shape[1]
        return chosen.name

    def feeds(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        """Makes an array for each input port, of its type and its number of axes."""
        tensor = self.tensor
        if tensor is None:
            return {
                port.name: _with_axes_of(port, _cast(column, port))
                for port, column in zip(self.inputs, inputs.T, strict=True)
            }
        if tensor.dtype.kind == "O" and kind_of_columns(columns).is_one_value:
            return {tensor.name: _with_axes_of(tensor, inputs)}
        return {tensor.name: _cast(as_matrix(inputs, columns), tensor)}


def choose_output(outputs: Sequence[Port], name: str | None, kind: OutputKind | None) -> Port:
    """Finds the output with this name, or else the one whose type and name suit `kind`."""
    if name is not None:
        fitting = [port for port in outputs if port.name == name]
    else:
        wants_floats = kind != "labels"
        by_type = [port for port in outputs if (port.dtype.kind == "f") == wants_floats]
        by_name = [port for port in by_type if re.search("prob|logit|score", port.name.lower())]
        fitting = by_name[:1] or by_type or list(outputs)
    if len(fitting) != 1:
        raise LeakgaugeError(
            f"The model's outputs are {some_of((port.name for port in outputs), 8)}. "
            "Name the one to read: --model-option output=NAME."
        )
    return fitting[0]


def _with_axes_of(port: Port, values: Array) -> Array:
    """Gives one value a row the port's shape, such as [rows] or [rows, 1]."""
    other_axes = (1,) * (len(port.shape) - 1)
    return values.reshape((len(values), *other_axes))


def _cast(values: Array, port: Port) -> Array:
    if port.dtype.kind == "O":
        return np.array([_as_text(cell) for cell in values], object)
    try:
        numbers = values.astype(np.float64) if values.dtype == object else values
    except ValueError:
        message = f"The model's input {port.name!r} takes numbers, and was given text."
        raise InputsRefused(message, "a column of numbers holds text") from None
    if port.dtype.kind != "f":
        if np.isnan(numbers).any():
            message = f"The model's input {port.name!r} cannot be missing."
            raise InputsRefused(message, "a column of whole numbers has a missing cell")
        numbers = np.rint(numbers)
    return numbers.astype(port.dtype, copy=False)


def _as_text(cell: Any) -> str:
    is_missing = cell != cell or cell is None  # NaN differs from itself
    if is_missing:
        return ""
    return cell if isinstance(cell, str) else label_text(cell)
