"""The Open Inference Protocol's calls, as messages, under the same rules as PredictionService."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import Port
from leakgauge_models.runtimes.upstream.base import model_version
from leakgauge_models.runtimes.upstream.relays import ROW_FIELDS_MARK, Relay, relaying
from leakgauge_proto import inference, inference_json
from leakgauge_proto.inference import message
from leakgauge_service.config import ALL_FIELDS
from leakgauge_service.core import Core
from leakgauge_service.fields import ReplyFields
from leakgauge_service.frontends.outputs import answer, choose_outputs, may_see
from leakgauge_service.frontends.passed_fields import gets_fields, require_size
from leakgauge_service.frontends.passed_tensors import PassedTensors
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
    """Answers the protocol's calls. The gRPC and the REST front only encode these messages."""

    def __init__(self, core: Core, is_ready: Readiness) -> None:
        self.core = core
        self.is_ready = is_ready
        self.signature = signature_of(core)
        upstream = self.signature.upstream
        passes_all = core.config.upstream.pass_fields == ALL_FIELDS
        # Whether a reply in JSON has "parameters" even if there are none, as MLServer's does.
        self.always_writes_parameters = bool(
            passes_all and upstream and upstream.wire.writes_parameters
        )

    def is_model_ready(self, name: str, version: str) -> bool:
        if self.signature.name not in (None, name):
            return False
        # Only an upstream has versions.
        return self.is_ready(version if self.signature.upstream else "")

    def server_metadata(self, headers: Headers, receive: Receive) -> Any:
        with self.core.call("describe", headers):
            reply = message("ServerMetadataResponse")(
                name="leakgauge", version=version("leakgauge"), extensions=_EXTENSIONS
            )
            if self.core.passes_row_fields:
                reply.extensions.append(ROW_FIELDS_MARK)
            return reply

    def model_metadata(self, headers: Headers, receive: Receive) -> Any:
        with self.core.call("describe", headers) as call:
            return self._metadata(call, receive())

    def model_config(self, headers: Headers, receive: Receive) -> Any:
        """Gives Triton's form of the metadata, with the most rows that a request may have."""
        with self.core.call("describe", headers) as call:
            metadata = self._metadata(call, receive())
            return message("ModelConfigResponse")(config=self._triton_config(metadata))

    def infer(self, headers: Headers, receive: Receive) -> Any:
        core = self.core
        with core.call("score", headers, settled=False) as call:
            request = receive()
            self._require_name(request.model_name)
            self._require_few_tensors(request)
            _require_supported(request)
            names = [wanted.name for wanted in request.outputs]
            fields = self._fields_for(call, names)
            if fields is None:
                outputs = choose_outputs(core, call, self.signature.outputs, names)
            else:
                outputs = choose_outputs(core, call, self.signature.outputs, fields.answers_named)
            class_counts = {wanted.name: self._class_count(wanted) for wanted in request.outputs}
            call.named_scores = sum(min(count, core.task.width) for count in class_counts.values())
            inputs = self._inputs(request)
            relay = Relay() if fields is None else fields.relay_for(call, inputs)
            with model_version(request.model_version) as versions:
                answers = self._answers(call, outputs, inputs, relay)

            reply = message("ModelInferResponse")(
                model_name=request.model_name, model_version=versions.answered, id=request.id
            )
            is_raw = bool(request.raw_input_contents) or self.signature.is_always_raw
            given = list(zip(outputs, answers, strict=True))
            if fields is not None:
                given = fields.added_to(reply, given, inputs, relay)
            for output, values in given:
                class_count = class_counts.get(output.port.name, 0)
                self._add_output(reply, output, values, class_count, is_raw)
        if fields is not None:
            require_size(core, fields.size)
        return reply

    def _answers(
        self, call: Call, outputs: list[Output], inputs: Array, relay: Relay
    ) -> list[Array]:
        core = self.core
        if core.fields is None:
            return answer(core, call, outputs, inputs)
        with relaying(relay):
            answers = answer(core, call, outputs, inputs)
        core.fields.name_new_fields(relay)
        return answers

    def _fields_for(self, call: Call, names: list[str]) -> PassedTensors | None:
        """Returns what adds the passed fields to a reply, if this caller gets any."""
        fields = self._passed_fields(call)
        if fields is None:
            return None
        return PassedTensors(self.core, fields, self.signature, names)

    def _passed_fields(self, call: Call) -> ReplyFields | None:
        fields = self.core.fields
        # A JSON upstream's fields have no place in this protocol.
        if fields is None or self.signature.upstream is None or not gets_fields(fields, call):
            return None
        return fields

    def _inputs(self, request: Any) -> Array:
        tensors = inference.read_tensors(request.inputs, request.raw_input_contents)
        if not self.signature.has_rows:
            tensors = {name: array[None] for name, array in tensors.items()}
        return self.core.kind.from_tensors(tensors, self.signature.layout)

    def _add_output(
        self, reply: Any, output: Output, values: Array, class_count: int, is_raw: bool
    ) -> None:
        datatype = output.datatype
        parameters = output.parameters
        if class_count:
            values = self._classified(values, class_count)
            datatype = ""
            parameters = {}
        if not self.signature.has_rows:
            values = values[0, ...]
        raw = reply.raw_output_contents if is_raw else None
        tensor = inference.add_tensor(reply.outputs, raw, output.port.name, values, datatype)
        inference.set_parameters(tensor, parameters)

    def _metadata(self, call: Call, request: Any) -> Any:
        """Describes the model's inputs, and those of its outputs that the caller may see."""
        upstream = self.signature.upstream
        self._require_name(request.name)
        reply = message("ModelMetadataResponse")(name=request.name, platform="leakgauge")
        datatypes: Mapping[str, str] = {}
        if upstream is not None:
            described = upstream.describe(request.version) if request.version else upstream.metadata
            reply.versions.extend(described.versions)
            datatypes = upstream.datatypes
        for port in self.signature.inputs:
            self._describe_port(reply.inputs, port, datatypes.get(port.name))
        for output in self.signature.outputs.by_name.values():
            if may_see(self.core, call, output):
                self._describe_port(reply.outputs, output.port, output.datatype)
        if upstream is not None and (fields := self._passed_fields(call)):
            further = fields.further_tensors()
            reply.outputs.extend(one for one in upstream.metadata.outputs if one.name in further)
        return reply

    def _describe_port(self, tensors: Any, port: Port, datatype: str | None) -> None:
        tensors.add(
            name=port.name,
            datatype=datatype or inference.datatype_of(port.dtype),
            shape=port.shape if self.signature.has_rows else port.shape[1:],
        )

    def _triton_config(self, metadata: Any) -> Any:
        upstream = self.signature.upstream
        upstream_config = upstream.config if upstream else None
        config = message("Config")(name=metadata.name, platform=metadata.platform)
        takes_batches = upstream_config is None or upstream_config.max_batch_size > 0
        if takes_batches and all(tensor.shape[:1] == [-1] for tensor in metadata.inputs):
            config.max_batch_size = self.core.work.max_rows

        for listed, tensors in ((config.input, metadata.inputs), (config.output, metadata.outputs)):
            for tensor in tensors:
                listed.add(
                    name=tensor.name,
                    data_type=f"TYPE_{tensor.datatype.replace('BYTES', 'STRING')}",
                    # Triton leaves out the dimension that it batches along.
                    dims=tensor.shape[1:] if config.max_batch_size else tensor.shape,
                )
        if upstream_config is not None:
            formats = {tensor.name: tensor.format for tensor in upstream_config.input}
            for tensor in config.input:
                tensor.format = formats.get(tensor.name, 0)
        return config

    def _class_count(self, wanted: Any) -> int:
        """Returns how many top classes a request wants in place of an output's scores, or 0."""
        count = inference.parameters_of(wanted).get("classification", 0)
        if not isinstance(count, int) or count < 0:
            raise Refusal(Outcome.INVALID, "classification must be a number of classes")
        output = self.signature.outputs.by_name.get(wanted.name)
        if count and (output is None or output.kind == "labels"):
            raise Refusal(Outcome.INVALID, "classification is for an output of scores")
        return count

    def _classified(self, scores: Array, count: int) -> Array:
        """Writes each row's highest scores as Triton's "score:index". Hidden ones stay tied."""
        flat = scores.reshape(len(scores), -1).astype(float)
        names = self.signature.class_names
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
