"""How the model looks through the Open Inference Protocol: as its upstream does, if it has one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakgauge_models.common import Array, as_values, label_text
from leakgauge_models.inputs import Layout, Port
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import UpstreamRuntime
from leakgauge_models.tasks import Model, OutputKind

_LABEL_NAME = re.compile(
    r"(output_|pred(icted)?_)?(labels?|class(es)?(_ids?)?)|predict(ions?)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Output:
    port: Port
    kind: OutputKind | None  # None for a regressor's prediction
    parameters: Mapping[str, Any] = field(default_factory=dict)
    numbers_classes: bool = False  # labels are column numbers, whatever the classes are called


@dataclass(frozen=True)
class Signature:
    name: str | None  # None answers to any
    layout: Layout
    inputs: Sequence[Port]
    outputs: Mapping[str, Output]
    defaults: Sequence[str]  # what a request that names no output gets
    upstream: UpstreamRuntime | None = None


def signature_of(model: Model, name: str | None) -> Signature:
    spec, own = model.spec, model if isinstance(model, ModelAdapter) else None
    layout = own.layout if own else Layout(spec.shape, spec.shape)
    if own and isinstance(upstream := own.runtime, UpstreamRuntime):
        outputs, defaults = _upstream_outputs(own, upstream)
        named = name or upstream.name
        return Signature(named, layout, upstream.inputs, outputs, defaults, upstream)
    if not spec.classes:
        only = Output(Port("predict", np.dtype(np.float32), (-1, 1)), None)
        return Signature(name, layout, spec.kind.ports(layout), {"predict": only}, ["predict"])
    scores = Port("predict_proba", np.dtype(np.float32), (-1, len(spec.classes)))
    labels = Port("predict", as_values(spec.classes).dtype, (-1, 1))
    outputs = {scores.name: Output(scores, "probabilities"), labels.name: Output(labels, "labels")}
    return Signature(name, layout, spec.kind.ports(layout), outputs, [*outputs])


def _upstream_outputs(
    model: ModelAdapter, upstream: UpstreamRuntime
) -> tuple[dict[str, Output], list[str]]:
    """Finds an upstream's outputs of scores and of labels, from two test predictions."""
    # Any other output, such as an embedding, is withheld: no disclosure policy could cover it.
    outputs: dict[str, Output] = {}
    example, defaults = model.example[: model.rows_a_pass], []
    predicted = model.predict(example).argmax(axis=1)
    for asked in ([upstream.output], []):
        reply, arrays = upstream.infer(*model.native(example), asked)
        for tensor in reply.outputs:
            array = arrays[tensor.name]
            port = Port(tensor.name, array.dtype, (-1, *array.shape[1:]))
            as_labels = _as_labels(port, array, predicted, model.spec.classes)
            if tensor.name == upstream.output:
                outputs[tensor.name] = Output(port, model.kind, tensor.parameters)
            elif as_labels is not None:
                outputs[tensor.name] = Output(
                    port, "labels", tensor.parameters, as_labels == "numbers"
                )
        defaults = [name for name in arrays if name in outputs]
    return outputs, defaults or [upstream.output]


def _as_labels(port: Port, array: Array, predicted: Array, classes: Sequence[str]) -> str | None:
    """ "names" or "numbers" if an output gives the predicted classes as such, and else None."""
    # A leaf's number looks like a class's, so an output must bear a label's name or prove to be
    # one.
    if not port.is_single or not classes:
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
