"""The inputs and outputs that a model shows to other servers' clients: its upstream's, if any."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakgauge_models.common import ModelFailed, as_values
from leakgauge_models.common.errors import TooManyRows
from leakgauge_models.inputs import Layout, Port
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import RemoteRuntime, UpstreamRuntime
from leakgauge_models.tasks import Model, OutputKind
from leakgauge_service.core import Core


@dataclass(frozen=True)
class Output:
    port: Port
    kind: OutputKind | None  # None for a regressor's prediction
    datatype: str = ""  # the Open Inference Protocol's, where an upstream gave it
    parameters: Mapping[str, Any] = field(default_factory=dict)
    numbers_classes: bool = False  # labels are column numbers, whatever the classes are called


@dataclass(frozen=True)
class Outputs:
    by_name: Mapping[str, Output]
    defaults: Sequence[str]  # what a request that names no output gets


@dataclass(frozen=True)
class Signature:
    """A model as the Open Inference Protocol has it."""

    name: str | None  # None answers to any
    layout: Layout
    inputs: Sequence[Port]
    outputs: Outputs
    upstream: UpstreamRuntime | None = None
    has_rows: bool = True  # whether a tensor's first dimension counts rows
    is_always_raw: bool = False  # in its replies, as Triton is
    class_names: Mapping[int, str] = field(default_factory=dict)  # Triton's, as ":NAME"


def upstream_of(model: Model) -> RemoteRuntime | None:
    runtime = model.runtime if isinstance(model, ModelAdapter) else None
    return runtime if isinstance(runtime, RemoteRuntime) else None


def signature_of(core: Core) -> Signature:
    model, name = core.model, core.config.name
    spec, own = model.spec, model if isinstance(model, ModelAdapter) else None
    layout = own.layout if own else Layout(spec.shape, spec.shape)
    if own and isinstance(upstream := own.runtime, UpstreamRuntime):
        outputs, is_triton = upstream_outputs(core, own, upstream), upstream.config is not None
        shown = name or upstream.name, layout, upstream.inputs, outputs, upstream
        names = _class_names(own, upstream) if is_triton and not upstream.is_leakgauge else {}
        return Signature(*shown, upstream.has_rows, is_triton, names)
    listed = [Output(Port("predict", np.dtype(np.float32), (-1, 1)), None)]
    if spec.classes:
        scores = Port("predict_proba", np.dtype(np.float32), (-1, len(spec.classes)))
        labels = Port("predict", as_values(spec.classes).dtype, (-1, 1))
        listed = [Output(scores, "probabilities"), Output(labels, "labels")]
    by_name = {each.port.name: each for each in listed}
    return Signature(name, layout, spec.kind.ports(layout), Outputs(by_name, [*by_name]))


def upstream_outputs(core: Core, model: ModelAdapter, upstream: RemoteRuntime) -> Outputs:
    """Finds an upstream's outputs of scores and of labels, from test predictions."""
    # Any other output, such as an embedding, is withheld: no disclosure policy could cover it.
    outputs: dict[str, Output] = {}
    example = model.one_pass_of_examples()
    while True:
        try:
            replies = [upstream.answers(*model.native(example), every) for every in (False, True)]
            break
        except TooManyRows:
            if len(example := example[: len(example) // 2]) == 0:
                raise
    for name, answer in (replies[1] | replies[0]).items():
        port = Port(name, answer.values.dtype, (-1, *answer.values.shape[1:]))
        # Any other parameter might speak of the test prediction's records.
        kept = {key: value for key, value in answer.parameters.items() if key == "content_type"}
        if name == upstream.output:
            outputs[name] = Output(port, model.kind, answer.datatype, kept)
        elif spelling := core.predictor.label_spellings.get(name):
            is_numbered = spelling != model.spec.classes
            outputs[name] = Output(port, "labels", answer.datatype, kept, is_numbered)
    return Outputs(outputs, [name for name in replies[1] if name in outputs] or [upstream.output])


def _class_names(model: ModelAdapter, upstream: UpstreamRuntime) -> dict[int, str]:
    """What Triton adds to each "score:index", where it has a file of labels."""
    request = upstream.request(*model.native(model.one_pass_of_examples()), [upstream.output])
    request.outputs[0].parameters["classification"].integer = len(model.spec.classes)
    with suppress(ModelFailed, KeyError, ValueError):
        texts = upstream.read(upstream.infer(request))[upstream.output].values[0].ravel()
        parts = [str(text).split(":", 2) for text in texts]
        return {int(each[1]): f":{each[2]}" for each in parts if len(each) == 3}
    return {}
