"""The Open Inference Protocol's calls, as messages, under the same rules as PredictionService."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.runtimes.upstream.base import model_version
from leakgauge_proto import inference, inference_json
from leakgauge_proto.inference import message
from leakgauge_service.core import Core
from leakgauge_service.frontends.outputs import answer, choose_outputs, may_see
from leakgauge_service.frontends.readiness import Readiness
from leakgauge_service.frontends.signature import Output, signature_of
from leakgauge_service.ledger import Call
from leakgauge_service.refusals import Outcome, Refusal

Headers = Mapping[str, str]
Receive = Callable[[], Any]  # reads the request's message, once its caller is known
_EXTENSIONS = "classification", "model_configuration", inference_json.BINARY_EXTENSION
_SPARE_TENSORS = 64  # beyond one for each column
_UNSUPPORTED = "shared_memory_region", "sequence_id"


class InferenceService:
    def __init__(self, core: Core, is_ready: Readiness) -> None:
        self.core, self.is_ready = core, is_ready
        self.signature = signature_of(core)

    def is_model_ready(self, name: str, version: str) -> bool:
        asked = version if self.signature.upstream else ""
        return self.signature.name in (None, name) and self.is_ready(asked)

    def server_metadata(self, headers: Headers, receive: Receive) -> Any:
        with self.core.call("describe", headers):
            said = {"name": "leakgauge", "version": version("leakgauge"), "extensions": _EXTENSIONS}
            return message("ServerMetadataResponse")(**said)

    def model_metadata(self, headers: Headers, receive: Receive) -> Any:
        with self.core.call("describe", headers) as call:
            return self._metadata(call, receive())

    def model_config(self, headers: Headers, receive: Receive) -> Any:
        """Triton's form of the metadata, with the most rows that a request may have."""
        with self.core.call("describe", headers) as call:
            said, upstream = self._metadata(call, receive()), self.signature.upstream
            config = message("Config")(name=said.name, platform=said.platform)
            theirs = upstream.config if upstream else None
            if theirs is None or theirs.max_batch_size:
                is_fixed = any(each.shape[:1] != [-1] for each in said.inputs)
                config.max_batch_size = 0 if is_fixed else self.core.work.max_rows
            for listed, tensors in ((config.input, said.inputs), (config.output, said.outputs)):
                for each in tensors:
                    data_type = f"TYPE_{each.datatype.replace('BYTES', 'STRING')}"
                    dims = each.shape[bool(config.max_batch_size) :]
                    listed.add(name=each.name, data_type=data_type, dims=dims)
            formats = {each.name: each.format for each in theirs.input} if theirs else {}
            for each in config.input:
                each.format = formats.get(each.name, 0)
            return message("ModelConfigResponse")(config=config)

    def infer(self, headers: Headers, receive: Receive) -> Any:
        core, signature = self.core, self.signature
        with core.call("score", headers, settled=False) as call:
            request = receive()
            self._require_name(request.model_name)
            self._require_few_tensors(request)
            _require_supported(request)
            names = [each.name for each in request.outputs]
            outputs = choose_outputs(core, call, signature.outputs, names)
            counts = {each.name: self._class_count(each) for each in request.outputs}
            call.named_scores = sum(min(count, core.task.width) for count in counts.values())
            tensors = inference.read_tensors(request.inputs, request.raw_input_contents)
            if not signature.has_rows:
                tensors = {name: array[None] for name, array in tensors.items()}
            inputs = core.kind.from_tensors(tensors, signature.layout)
            with model_version(request.model_version) as version_of:
                answers = answer(core, call, outputs, inputs)
            reply = message("ModelInferResponse")(
                model_name=request.model_name, model_version=version_of.answered, id=request.id
            )
            is_raw = request.raw_input_contents or signature.is_always_raw
            raw = reply.raw_output_contents if is_raw else None
            for each, values in zip(outputs, answers, strict=True):
                name, datatype, parameters = each.port.name, each.datatype, each.parameters
                if count := counts.get(name):
                    values, datatype, parameters = self._classified(values, count), "", {}
                values = values if signature.has_rows else values[0]
                tensor = inference.add_tensor(reply.outputs, raw, name, values, datatype)
                inference.set_parameters(tensor, parameters)
            return reply

    def _metadata(self, call: Call, asked: Any) -> Any:
        signature, upstream = self.signature, self.signature.upstream
        self._require_name(asked.name)
        reply = message("ModelMetadataResponse")(name=asked.name, platform="leakgauge")
        if upstream is not None:
            said = upstream.describe(asked.version) if asked.version else upstream.metadata
            reply.versions.extend(said.versions)
        datatypes, first = upstream.datatypes if upstream else {}, int(not signature.has_rows)
        outputs: list[Output] = [*signature.outputs.by_name.values()]
        offered = [(o.port, o.datatype) for o in outputs if may_see(self.core, call, o)]
        taken = [(port, datatypes.get(port.name)) for port in signature.inputs]
        for listed, ports in ((reply.inputs, taken), (reply.outputs, offered)):
            for (name, dtype, shape), datatype in ports:
                datatype = datatype or inference.datatype_of(dtype)
                listed.add(name=name, datatype=datatype, shape=shape[first:])
        return reply

    def _class_count(self, wanted: Any) -> int:
        count = inference.parameters_of(wanted).get("classification", 0)
        if not isinstance(count, int) or count < 0:
            raise Refusal(Outcome.INVALID, "classification must be a number of classes")
        if count and self.signature.outputs.by_name[wanted.name].kind == "labels":
            raise Refusal(Outcome.INVALID, "classification is for an output of scores")
        return count

    def _classified(self, scores: Array, count: int) -> Array:
        """Each row's highest scores, as Triton's "score:index". Hidden ones stay tied."""
        flat, names = scores.reshape(len(scores), -1).astype(float), self.signature.class_names
        order = np.argsort(-flat, axis=1, kind="stable")[:, :count]
        texts = [
            [f"{row[column]:f}:{column}{names.get(column, '')}" for column in columns]
            for row, columns in zip(flat, order.tolist(), strict=True)
        ]
        return np.array(texts, object)

    def _require_few_tensors(self, request: Any) -> None:
        most = len(self.core.model.spec.columns or ()) + _SPARE_TENSORS
        if max(len(request.inputs), len(request.outputs)) > most:
            raise Refusal(Outcome.INVALID, "the request has more tensors than the model")

    def _require_name(self, name: str) -> None:
        if self.signature.name not in (None, name):
            raise Refusal(Outcome.NO_SUCH_MODEL, f"the model here is named {self.signature.name}")


def _require_supported(request: Any) -> None:
    for holder in (request, *request.inputs, *request.outputs):
        for name in _UNSUPPORTED:
            if name in holder.parameters and inference.parameters_of(holder).get(name):
                raise Refusal(Outcome.INVALID, f"{name} is not supported")
