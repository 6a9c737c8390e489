"""The Open Inference Protocol, under the same rules as PredictionService."""

from functools import partial
from importlib.metadata import version
from typing import Any

import grpc
import numpy as np
from scipy.special import softmax

from leakgauge_models.common import Array, ModelFailed
from leakgauge_models.common.spelling import all_whole, as_values
from leakgauge_models.runtimes.upstream import model_version
from leakgauge_proto import inference
from leakgauge_proto.inference import message
from leakgauge_service.core import Call, Core
from leakgauge_service.frontends.grpc_calls import Body, Headers, receive, service_handler
from leakgauge_service.frontends.inference_signature import Output, Signature, signature_of
from leakgauge_service.frontends.keyless_calls import OpenCalls
from leakgauge_service.refusals import Outcome, Refusal


def inference_handler(core: Core, keyless: OpenCalls) -> grpc.GenericRpcHandler:
    signature = signature_of(core.model, core.config.name)
    methods = {
        "ServerLive": _yes,
        "ServerReady": _yes,
        "ModelReady": _model_ready,
        "ServerMetadata": _server_metadata,
        "ModelMetadata": _model_metadata,
        "ModelInfer": _infer,
    }
    bound = {name: partial(method, core, signature) for name, method in methods.items()}
    return service_handler(inference.SERVICE, bound, {"ModelReady": keyless})


def _yes(core: Core, signature: Signature, body: Body, headers: Headers) -> Any:
    """Answers a liveness check. Like the health check, it needs no key and is not logged."""
    return message("Flag")(value=True)


def _model_ready(core: Core, signature: Signature, body: Body, headers: Headers) -> Any:
    asked = receive(body, message("ModelName"), core.config.limits.max_bytes)
    ready = signature.name in (None, asked.name)
    if ready and asked.version and signature.upstream:
        try:
            ready = signature.upstream.is_ready(asked.version)
        except ModelFailed:
            ready = False
    return message("Flag")(value=ready)


def _server_metadata(core: Core, signature: Signature, body: Body, headers: Headers) -> Any:
    with core.call("describe", headers):
        return message("ServerMetadataResponse")(name="leakgauge", version=version("leakgauge"))


def _model_metadata(core: Core, signature: Signature, body: Body, headers: Headers) -> Any:
    with core.call("describe", headers) as call:
        asked = receive(body, message("ModelName"), core.config.limits.max_bytes)
        _require_name(signature, asked.name)
        reply = message("ModelMetadataResponse")(name=asked.name, platform="leakgauge")
        if (upstream := signature.upstream) is not None:
            said = upstream.describe(asked.version) if asked.version else upstream.metadata
            reply.versions.extend(said.versions)
        offered = [each.port for each in signature.outputs.values() if _may_see(core, call, each)]
        for listed, ports in ((reply.inputs, signature.inputs), (reply.outputs, offered)):
            for name, dtype, shape in ports:
                listed.add(name=name, datatype=inference.datatype_of(dtype), shape=shape)
        return reply


def _infer(core: Core, signature: Signature, body: Body, headers: Headers) -> Any:
    with core.call("score", headers, settled=False) as call:
        call.can_be_cut = False  # this protocol's clients count on an answer for every row
        request = receive(body, message("ModelInferRequest"), core.config.limits.max_bytes)
        _require_name(signature, request.model_name)
        outputs = _wanted(core, call, signature, [each.name for each in request.outputs])
        core.settle(call, "label" if all(each.kind == "labels" for each in outputs) else "score")
        if core.config.disclosure.decimals is not None and any(o.kind == "labels" for o in outputs):
            core.require_open(call, "label")  # rounded scores do not show the label
        tensors = inference.read_tensors(request.inputs, request.raw_input_contents)
        inputs = core.kind.from_tensors(tensors, signature.layout)
        with model_version(request.model_version) as version_of:
            if outputs[0].kind is None:
                labels, logits = np.empty(0), core.score(call, inputs)
            elif call.entry.endpoint == "label":
                labels, logits = core.label(call, inputs), np.empty(0)
            else:
                labels, logits = core.label_and_logits(call, inputs)
        reply = message("ModelInferResponse")(
            model_name=request.model_name, model_version=version_of.answered, id=request.id
        )
        raw = reply.raw_output_contents if request.raw_input_contents else None
        for each in outputs:
            values = _labels(core, each, labels) if each.kind == "labels" else None
            values = _scores(core, each, logits) if values is None else values
            shaped = values.astype(each.port.dtype).reshape(len(inputs), *each.port.shape[1:])
            tensor = inference.add_tensor(reply.outputs, raw, each.port.name, shaped)
            for key, parameter in each.parameters.items():
                tensor.parameters[key].CopyFrom(parameter)
        return reply


def _wanted(core: Core, call: Call, signature: Signature, names: list[str]) -> list[Output]:
    if not set(names) <= set(signature.outputs):
        raise Refusal(Outcome.INVALID, f"the outputs are {', '.join(signature.outputs)}")
    outputs = [signature.outputs[name] for name in dict.fromkeys(names or signature.defaults)]
    allowed = [each for each in outputs if _may_see(core, call, each)]
    return outputs if names or not allowed else allowed


def _may_see(core: Core, call: Call, output: Output) -> bool:
    endpoint = "label" if output.kind == "labels" else "score"
    return endpoint in core.endpoints and call.caller.may_call(endpoint)


def _labels(core: Core, output: Output, columns: Array) -> Array:
    classes = core.model.spec.classes
    if output.numbers_classes:
        return columns
    if output.port.dtype.kind == "O":
        return np.asarray(np.array(classes, object)[columns])
    return np.asarray(as_values(classes)[columns] if all_whole(classes) else columns)


def _scores(core: Core, output: Output, logits: Array) -> Array:
    """The scores in an output's own form. A lone output is the second class's."""
    if output.kind is None:
        return logits
    if output.kind == "logits":
        return logits[:, 1] - logits[:, 0] if output.port.is_single else logits
    shares = softmax(logits, axis=1) if core.config.disclosure.is_full else np.exp(logits)
    shares[shares < np.finfo(np.float32).smallest_subnormal] = 0
    return np.asarray(shares[:, 1] if output.port.is_single else shares)


def _require_name(signature: Signature, name: str) -> None:
    if signature.name not in (None, name):
        raise Refusal(Outcome.NO_SUCH_MODEL, f"the model here is named {signature.name}")
