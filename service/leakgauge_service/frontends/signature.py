"""The inputs and outputs that a model shows to other servers' clients: its upstream's, if any."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakgauge_models.common import ModelFailed, as_values
from leakgauge_models.inputs import Layout, Port
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import RemoteRuntime, UpstreamRuntime
from leakgauge_models.tasks import Model, OutputKind
from leakgauge_service.core import Core
from leakgauge_service.fields.samples import named_and_usual_outputs


@dataclass(frozen=True)
class Output:
    """One output that clients can ask for."""

    port: Port
    kind: OutputKind | None  # None for a regressor's prediction
    datatype: str = ""  # the Open Inference Protocol's, where an upstream gave it
    parameters: Mapping[str, Any] = field(default_factory=dict)
    numbers_classes: bool = False  # labels are column numbers, whatever the classes are called


@dataclass(frozen=True)
class Outputs:
    """All the outputs that are offered."""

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
    """Returns the server that the model is on, where the service is a proxy."""
    runtime = model.runtime if isinstance(model, ModelAdapter) else None
    return runtime if isinstance(runtime, RemoteRuntime) else None


def signature_of(core: Core) -> Signature:
    model = core.model
    if not isinstance(model, ModelAdapter):
        return _usual_signature(core, Layout(model.spec.shape, model.spec.shape))
    if isinstance(model.runtime, UpstreamRuntime):
        return _upstream_signature(core, model, model.runtime)
    return _usual_signature(core, model.layout)


def _usual_signature(core: Core, layout: Layout) -> Signature:
    """Names the outputs after scikit-learn's methods."""
    classes = core.model.spec.classes
    if core.task.scores_classes:
        scores = Port("predict_proba", np.dtype(np.float32), (-1, len(classes)))
        labels = Port("predict", as_values(classes).dtype, (-1, 1))
        outputs = [Output(scores, "probabilities"), Output(labels, "labels")]
    else:
        outputs = [Output(Port("predict", np.dtype(np.float32), (-1, 1)), None)]
    by_name = {output.port.name: output for output in outputs}
    inputs = core.kind.ports(layout)
    return Signature(core.config.name, layout, inputs, Outputs(by_name, list(by_name)))


def _upstream_signature(core: Core, model: ModelAdapter, upstream: UpstreamRuntime) -> Signature:
    """Copies the signature of an upstream that speaks the Open Inference Protocol too."""
    outputs = upstream_outputs(core, model, upstream)
    is_triton = upstream.config is not None
    class_names = {}
    if is_triton and not upstream.is_leakgauge:
        class_names = _class_names(model, upstream)
    return Signature(
        name=core.config.name or upstream.name,
        layout=model.layout,
        inputs=upstream.inputs,
        outputs=outputs,
        upstream=upstream,
        has_rows=upstream.has_rows,
        is_always_raw=is_triton,
        class_names=class_names,
    )


def upstream_outputs(core: Core, model: ModelAdapter, upstream: RemoteRuntime) -> Outputs:
    """Finds an upstream's outputs of scores and of labels, from test predictions."""
    # Any other output, such as an embedding, is a field, which passes only if it is listed.
    outputs: dict[str, Output] = {}
    scores_only, usual = named_and_usual_outputs(model, upstream)
    for name, answer in (usual | scores_only).items():
        port = Port(name, answer.values.dtype, (-1, *answer.values.shape[1:]))
        # Any other parameter might speak of the test prediction's records.
        kept = {key: value for key, value in answer.parameters.items() if key == "content_type"}
        if name == upstream.output:
            outputs[name] = Output(port, model.kind, answer.datatype, kept)
        elif spelling := core.predictor.label_spellings.get(name):
            is_numbered = spelling != model.spec.classes
            outputs[name] = Output(port, "labels", answer.datatype, kept, is_numbered)
    defaults = [name for name in usual if name in outputs]
    return Outputs(outputs, defaults or [upstream.output])


def _class_names(model: ModelAdapter, upstream: UpstreamRuntime) -> dict[int, str]:
    """Finds what Triton adds to each "score:index", where it has a file of labels."""
    request = upstream.request(*model.native(model.one_pass_of_examples()), [upstream.output])
    request.outputs[0].parameters["classification"].integer = len(model.spec.classes)
    with suppress(ModelFailed, KeyError, ValueError):
        texts = upstream.read(upstream.infer(request))[upstream.output].values[0].ravel()
        entries = [str(text).split(":", 2) for text in texts]
        named = [entry for entry in entries if len(entry) == 3]
        return {int(index): f":{name}" for _, index, name in named}
    return {}
