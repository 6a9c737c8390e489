"""The Open Inference Protocol's calls, over gRPC or REST. Both take and give the same messages."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from leakgauge_models.common import InputsRefused, LeakgaugeError, ModelFailed, errors
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.jobs import CHECK_SECONDS, stop_if_unwanted
from leakgauge_models.runtimes.upstream.base import (
    METADATA_SECONDS,
    READY_SECONDS,
    OnExchange,
    server_failure,
)
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.dialects import answers_as_ready, inference_route
from leakgauge_models.runtimes.upstream.error_texts import excerpt, secrets_in
from leakgauge_models.runtimes.upstream.relays import ROW_FIELDS_MARK
from leakgauge_proto import calls, inference, inference_json, json_bodies
from leakgauge_proto.channels import reason_and_hint
from leakgauge_proto.inference import message
from leakgauge_proto.tensors import MalformedTensor

_CODE = grpc.StatusCode
_FAILURES: dict[grpc.StatusCode, type[ModelFailed]] = {
    _CODE.UNAVAILABLE: errors.ReplyBroken,
    _CODE.CANCELLED: errors.ReplyBroken,
    _CODE.DEADLINE_EXCEEDED: errors.ModelSlow,
    _CODE.NOT_FOUND: errors.NoSuchModel,
    _CODE.INVALID_ARGUMENT: InputsRefused,
    _CODE.INTERNAL: errors.UpstreamError,
    _CODE.UNKNOWN: errors.UpstreamError,
}
VERSION = re.compile(r"(\w[\w.-]{0,63})?", re.ASCII)


class GrpcWire:
    prefix = ""  # of a gateway's paths, which only REST has
    sends_bytes = True  # whether tensors may travel as raw bytes
    writes_parameters: bool | None = False  # whether a reply in JSON has that key, even if empty

    def __init__(self, endpoint: str, credentials: Credentials) -> None:
        address, _, self.name = endpoint.partition("/")
        self._endpoint = calls.without_secrets(endpoint)
        self._headers = credentials.grpc_headers()
        try:
            self._channel = credentials.channel(address if self.name else "")
        except ValueError:
            raise LeakgaugeError(
                f"{self._endpoint!r} is neither HOST:PORT/NAME nor an http(s):// URL."
            ) from None

    @cached_property
    def server(self) -> str:
        """What the server calls itself."""
        with suppress(ModelFailed):
            return str(self._call("ServerMetadata", message("Nothing")(), METADATA_SECONDS).name)
        return ""

    def close(self) -> None:
        self._channel.close()

    def passes_row_fields(self) -> bool:
        metadata = self._call("ServerMetadata", message("Nothing")(), METADATA_SECONDS)
        return ROW_FIELDS_MARK in metadata.extensions

    def metadata(self, version: str) -> Any:
        return self._call("ModelMetadata", self._named(version), METADATA_SECONDS)

    def config(self, version: str) -> Any:
        """Asks for Triton's configuration of the model. None from another server."""
        try:
            return self._call("ModelConfig", self._named(version), METADATA_SECONDS).config
        except (errors.ModelAway, errors.ModelSlow):
            raise
        except ModelFailed:
            return None

    def is_ready(self, version: str) -> bool:
        try:
            return bool(self._call("ModelReady", self._named(version), READY_SECONDS, "Flag").value)
        except ModelFailed as failure:
            return not version and " gave UNIMPLEMENTED" in str(failure)

    def infer(self, request: Any, seconds: float, on_exchange: OnExchange) -> Any:
        try:
            reply = self._call("ModelInfer", request, seconds)
        except ModelFailed as failure:
            on_exchange(request.ByteSize(), 0, failure.is_refusal)
            raise
        on_exchange(request.ByteSize(), reply.ByteSize(), False)
        return reply

    def _named(self, version: str) -> Any:
        return message("ModelName")(name=self.name, version=version)

    def _call(self, name: str, request: Any, seconds: float, reply_type: str = "") -> Any:
        method: Any = self._channel.unary_unary(f"/{inference.SERVICE}/{name}")
        sent = request.SerializeToString()
        call = method.future(sent, seconds, self._headers)
        try:
            return message(reply_type or f"{name}Response").FromString(_reply_to(call))
        except DecodeError:
            raise server_failure(ModelFailed, f"{self._endpoint} gave a malformed reply.") from None
        except grpc.RpcError as error:
            raise self._failure(error, sent if name == "ModelInfer" else b"") from None

    def _failure(self, error: grpc.RpcError, request: bytes) -> ModelFailed:
        kind = _FAILURES.get(error.code(), ModelFailed)
        reason, wait = reason_and_hint(error)
        if kind is errors.ReplyBroken and reason:
            kind = errors.ModelAway
        elif error.code() is _CODE.RESOURCE_EXHAUSTED and wait is not None:
            kind = errors.ModelBusy
        elif reason in ("TOO_LARGE", "OVER_RATE"):
            kind = errors.TooManyRows
        details = excerpt(error.details() or "", secrets_in(dict(self._headers)), request)
        return server_failure(
            kind,
            f"{self._endpoint} gave {error.code().name}: {details}.",
            status=error.code().name,
            is_refusal=bool(reason) or kind not in (errors.ReplyBroken, errors.ModelSlow),
            reason=reason.lower(),
            retry_seconds=wait,
        )


def _reply_to(call: Any) -> Any:
    """Waits for a call's reply, and cancels the call if nobody wants that any more."""
    try:
        while True:
            with suppress(grpc.FutureTimeoutError):
                return call.result(CHECK_SECONDS)
            stop_if_unwanted()
    finally:
        call.cancel()


class RestWire:
    def __init__(self, url: str, credentials: Credentials, cloud: Cloud | None) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        self._client = HttpClient(url, credentials, cloud)
        route = inference_route(url)
        assert route is not None
        self.prefix = route.prefix
        self.name = route.name
        self._version = route.version
        self.writes_parameters: bool | None = None  # until the first reply
        self._model = f"{self.prefix}/v2/models/{route.quoted}"
        self._endpoint = calls.without_secrets(url)
        try:
            document = self._client.document(f"{self.prefix}/v2") or {}
        except BaseException:
            self.close()
            raise
        self.server = str(document.get("name", ""))
        self.sends_bytes = inference_json.BINARY_EXTENSION in str(document.get("extensions"))

    def close(self) -> None:
        self._client.close()

    def passes_row_fields(self) -> bool:
        return self._client.is_told_of_row_fields(f"{self._path('')}/ready")

    def metadata(self, version: str) -> Any:
        """Asks for the model's metadata. A gateway may pass on predictions and nothing else."""
        document = self._client.document(self._path(version))
        if document is None and version:
            raise server_failure(errors.NoSuchModel, f"{self._endpoint} has no such version.")
        return self._read(document or {}, "ModelMetadataResponse")

    def config(self, version: str) -> Any:
        document = self._client.document(f"{self._path(version)}/config")
        return self._read(document, "Config") if document and "max_batch_size" in document else None

    def is_ready(self, version: str) -> bool:
        if not VERSION.fullmatch(version):
            return False
        reply = self._client.peek(f"{self._path(version)}/ready")
        # A server that has metadata has this route too, so any status but 200 is a no.
        if self.server or version:
            return reply is not None and reply.status == 200 and answers_as_ready(reply)
        return reply is not None and answers_as_ready(reply)

    def infer(self, request: Any, seconds: float, on_exchange: OnExchange) -> Any:
        names = [tensor.name for tensor in request.inputs] if self.sends_bytes else []
        if self.sends_bytes:
            request.parameters["binary_data_output"].flag = True
            for tensor in request.outputs:
                tensor.parameters["binary_data"].flag = True
        body, headers = inference_json.write_inference(request, names)
        path = f"{self._path(request.model_version)}/infer"
        reply = self._client.post(path, body, headers, seconds, on_exchange)
        length = reply.headers.get(inference_json.LENGTH_HEADER)
        read = inference_json.read_inference(message("ModelInferResponse")(), reply.body, length)
        if self.writes_parameters is None:
            head = json_bodies.parse(reply.body[: int(length or len(reply.body))])
            self.writes_parameters = head.get("parameters") is not None
        return read

    def _path(self, version: str) -> str:
        # A caller's version becomes a part of a path, so it must not lead to another route.
        if not VERSION.fullmatch(version):
            raise server_failure(errors.NoSuchModel, f"{self._endpoint} has no such version.")
        version = version or self._version
        return f"{self._model}/versions/{version}" if version else self._model

    def _read(self, document: dict[str, Any], name: str) -> Any:
        try:
            return json_format.ParseDict(document, message(name)(), ignore_unknown_fields=True)
        except json_format.ParseError:
            raise MalformedTensor("its metadata is not that of this protocol") from None
