"""How the model looks through the Open Inference Protocol: as its upstream does, if it has one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.labels import as_values, label_text
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import NUMBER
from leakgauge_models.inputs.spec import Model, ModelSpec
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.base import Port
from leakgauge_models.runtimes.layout import Layout
from leakgauge_models.runtimes.options import OutputKind
from leakgauge_models.runtimes.upstream import UpstreamRuntime
from leakgauge_service.refusals import Outcome, Refusal

_LABEL_NAME = re.compile(
    r"(output_|pred(icted)?_)?(labels?|class(es)?(_ids?)?)|predict(ions?)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Output:
    port: Port
    kind: OutputKind
    parameters: Mapping[str, Any] = field(default_factory=dict)
    numbers_classes: bool = False  # labels are column numbers, whatever the classes are called


@dataclass(frozen=True)
class Signature:
    name: str | None  # None answers to any
    spec: ModelSpec
    layout: Layout
    inputs: Sequence[Port]
    outputs: Mapping[str, Output]
    defaults: Sequence[str]  # what a request that names no output gets
    upstream: UpstreamRuntime | None = None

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


def signature_of(model: Model, name: str | None) -> Signature:
    spec, own = model.spec, model if isinstance(model, ModelAdapter) else None
    layout = own.layout if own else Layout(spec.shape, spec.shape)
    if own and isinstance(upstream := own.runtime, UpstreamRuntime):
        outputs, defaults = _upstream_outputs(own, upstream)
        named = name or upstream.name
        return Signature(named, spec, layout, upstream.inputs, outputs, defaults, upstream)
    inputs = [Port("input", np.dtype(np.float32), (-1, *layout.native))]
    if spec.columns:
        is_text = {n for n, each in spec.column_types.items() if each.kind != NUMBER}
        inputs = [Port(n, np.dtype("O" if n in is_text else "f8"), (-1, 1)) for n in spec.columns]
    scores = Port("predict_proba", np.dtype(np.float32), (-1, len(spec.classes)))
    labels = Port("predict", as_values(spec.classes).dtype, (-1, 1))
    outputs = {scores.name: Output(scores, "probabilities"), labels.name: Output(labels, "labels")}
    return Signature(name, spec, layout, inputs, outputs, [*outputs])


def _upstream_outputs(
    model: ModelAdapter, upstream: UpstreamRuntime
) -> tuple[dict[str, Output], list[str]]:
    """Its scores and its labels, from two test predictions.

    Any other output, such as an embedding, is withheld: no disclosure policy could cover it.
    """
    outputs: dict[str, Output] = {}
    example, defaults = model.example[: model.rows_a_pass], []
    predicted = model.logits(example).argmax(axis=1)
    for asked in ([upstream.output], []):
        reply, arrays = upstream.infer(*model.native(example), asked)
        for tensor in reply.outputs:
            array = arrays[tensor.name]
            port = Port(tensor.name, array.dtype, (-1, *array.shape[1:]))
            as_labels = _as_labels(port, array, predicted, model.spec.classes)
            if tensor.name == upstream.output and model.kind:
                outputs[tensor.name] = Output(port, model.kind, tensor.parameters)
            elif as_labels is not None:
                outputs[tensor.name] = Output(
                    port, "labels", tensor.parameters, as_labels == "numbers"
                )
        defaults = [name for name in arrays if name in outputs]
    return outputs, defaults or [upstream.output]


def _as_labels(port: Port, array: Array, predicted: Array, classes: Sequence[str]) -> str | None:
    """ "names" or "numbers" if an output gives the predicted classes as such, and else None.

    A leaf's number looks like a class's, so an output must bear a label's name or prove to be one.
    """
    if not port.is_single:
        return None
    given = np.array([*map(label_text, array.ravel())])
    forms = {"names": np.array(classes), "numbers": np.arange(len(classes)).astype(str)}
    agreement = {
        form: (given == values[predicted]).mean()
        for form, values in forms.items()
        if np.isin(given, values).all()
    }
    best = max(agreement, key=agreement.__getitem__, default=None)
    proven = best is not None and agreement[best] == 1 and len(set(predicted)) > 1
    return best if proven or _LABEL_NAME.fullmatch(port.name) else None


def _missing_marked(column: Array) -> Any:
    """The protocol has no null, so empty text stands for one."""
    return [text or None for text in column] if cells.are_cells(column) else column
