"""How the model looks through the Open Inference Protocol: as its upstream does, if it has one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.labels import as_values, label_text
from leakgauge_models.runtimes.base import Port
from leakgauge_models.runtimes.layout import Layout
from leakgauge_models.runtimes.options import OutputKind
from leakgauge_models.runtimes.own_model import OwnModel
from leakgauge_models.runtimes.upstream import UpstreamRuntime
from leakgauge_models.spec import Classifier, ModelSpec
from leakgauge_service.refusals import Outcome, Refusal


@dataclass(frozen=True)
class Output:
    port: Port
    kind: OutputKind
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Signature:
    name: str | None  # None answers to any
    spec: ModelSpec
    layout: Layout
    inputs: Sequence[Port]
    outputs: Mapping[str, Output]
    defaults: Sequence[str]  # what a request that names no output gets

    def read_inputs(self, tensors: Mapping[str, Array]) -> Array:
        """One tensor, or one for each column, as the core takes them."""
        columns, arrays = self.spec.columns, [*tensors.values()]
        if columns and set(tensors) == set(columns):
            if any(array.size != len(array) or len(array) != len(arrays[0]) for array in arrays):
                raise Refusal(Outcome.INVALID, "each column must have shape [rows] or [rows, 1]")
            return cells.from_columns([_missing_marked(tensors[n].ravel()) for n in columns])
        if len(arrays) != 1:
            each = ", or one for each of the model's columns" if columns else ""
            raise Refusal(Outcome.INVALID, f"send one input{each}")
        (array,) = arrays
        if array.shape[1:] != self.layout.native:
            wanted = ", ".join(map(str, ("rows", *self.layout.native)))
            raise Refusal(Outcome.INVALID, f"the input must have shape [{wanted}]")
        if columns:
            return cells.from_columns([_missing_marked(column) for column in array.T])
        if cells.are_cells(array):
            raise Refusal(Outcome.INVALID, "the input must hold numbers")
        return self.layout.from_native(array.astype(np.promote_types(array.dtype, np.float32)))


def signature_of(model: Classifier, name: str | None) -> Signature:
    spec, own = model.spec, model if isinstance(model, OwnModel) else None
    layout = own.layout if own else Layout(spec.shape, spec.shape)
    if own and isinstance(upstream := own.runtime, UpstreamRuntime):
        outputs, defaults = _upstream_outputs(own, upstream)
        return Signature(name or upstream.name, spec, layout, upstream.inputs, outputs, defaults)
    inputs = [Port("input", np.dtype(np.float32), (-1, *layout.native))]
    if spec.columns:
        is_text = _text_columns(model)
        inputs = [Port(n, np.dtype("O" if n in is_text else "f8"), (-1, 1)) for n in spec.columns]
    scores = Port("predict_proba", np.dtype(np.float32), (-1, len(spec.classes)))
    labels = Port("predict", as_values(spec.classes).dtype, (-1, 1))
    outputs = {scores.name: Output(scores, "probabilities"), labels.name: Output(labels, "labels")}
    return Signature(name, spec, layout, inputs, outputs, [*outputs])


def _text_columns(model: Classifier) -> set[str]:
    names = np.array(model.spec.columns)
    if isinstance(model, OwnModel):
        return {*names[cells.text_columns(model.example)], *model.runtime.categories}
    encoded = zip(names, getattr(model, "encoder").columns, strict=True)  # noqa: B009
    return {name for name, column in encoded if column.levels is not None}


def _upstream_outputs(
    model: OwnModel, upstream: UpstreamRuntime
) -> tuple[dict[str, Output], list[str]]:
    """Its scores and its labels, from two test predictions.

    Any other output, such as an embedding, is withheld: no disclosure policy could cover it.
    """
    outputs: dict[str, Output] = {}
    classes, defaults = model.spec.classes, []
    label_values = {*classes, *map(str, range(len(classes)))}
    for asked in ([upstream.output], []):
        reply, arrays = upstream.infer(*model.native(model.example[: model.rows_a_pass]), asked)
        for tensor in reply.outputs:
            array = arrays[tensor.name]
            port = Port(tensor.name, array.dtype, (-1, *array.shape[1:]))
            if tensor.name == upstream.output and model.kind:
                outputs[tensor.name] = Output(port, model.kind, tensor.parameters)
            elif port.is_single and set(map(label_text, array.ravel())) <= label_values:
                outputs[tensor.name] = Output(port, "labels", tensor.parameters)
        defaults = [name for name in arrays if name in outputs]
    return outputs, defaults or [upstream.output]


def _missing_marked(column: Array) -> Any:
    """The protocol has no null, so empty text stands for one."""
    return [text or None for text in column] if cells.are_cells(column) else column
