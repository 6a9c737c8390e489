"""A model on a server that speaks the Open Inference Protocol."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from leakgauge_models.common import Array, InputsRefused, LeakgaugeError, ModelFailed, digest
from leakgauge_models.common.errors import ModelAway, ModelSlow, NoSuchModel
from leakgauge_models.inputs import Columns, Port, as_matrix, cells
from leakgauge_models.runtimes.base import ModelOptions, Runtime, choose_output
from leakgauge_models.tasks import Regression
from leakgauge_proto import calls, inference
from leakgauge_proto.channels import bearer, open_channel
from leakgauge_proto.tensors import MalformedTensor

DEADLINE_SECONDS, _METADATA_SECONDS, _READY_SECONDS = 60.0, 20.0, 2.0
# Set by a service to its caller's own deadline.
seconds_left: ContextVar[Callable[[], float]] = ContextVar("seconds_left")
_FAILURES: dict[grpc.StatusCode, tuple[type[ModelFailed], str]] = {
    grpc.StatusCode.UNAVAILABLE: (ModelAway, "the upstream cannot be reached"),
    grpc.StatusCode.DEADLINE_EXCEEDED: (ModelSlow, "the upstream did not answer in time"),
    grpc.StatusCode.NOT_FOUND: (NoSuchModel, "the upstream has no such model or version"),
    grpc.StatusCode.INVALID_ARGUMENT: (InputsRefused, "the upstream refused these inputs"),
}


@dataclass
class Version:
    asked: str
    answered: str = ""  # by the upstream's own account. A local model has no versions


_version: ContextVar[Version] = ContextVar("version")


@contextmanager
def model_version(asked: str) -> Iterator[Version]:
    """Asks an upstream for this version within the block. "" leaves the choice to it."""
    token = _version.set(version := Version(asked))
    try:
        yield version
    finally:
        _version.reset(token)


class UpstreamRuntime(Runtime):
    """A model at HOST:PORT/NAME. Opening it reads its metadata, and sends no query."""

    is_remote = True

    def __init__(
        self,
        endpoint: str,
        options: ModelOptions,
        key: str | None = None,
        tls: bool = False,
        ca_certificate: Path | str | None = None,
    ) -> None:
        self.endpoint, (address, _, self.name) = endpoint, endpoint.partition("/")
        try:
            calls.split_address(address if self.name else "")
        except ValueError:
            raise LeakgaugeError(f"{endpoint!r} is not HOST:PORT/NAME.") from None
        try:
            self._headers = bearer(key)
        except ValueError as error:
            raise LeakgaugeError(f"{endpoint}: {error}.") from None
        try:
            self._channel = open_channel(address, tls, ca_certificate)
        except OSError as error:
            raise LeakgaugeError(f"Cannot read {ca_certificate}: {error.strerror}.") from None
        self.on_exchange: Callable[[int, int], None] = lambda sent, received: None
        self.metadata = self.describe("")
        self.fingerprint = digest(endpoint, str(self.metadata))
        self.outputs, self._as_one_tensor = options.outputs, options.shape is not None
        inputs, outputs = _ports(self.metadata.inputs), _ports(self.metadata.outputs)
        # MLServer publishes nothing unless configured, and gives scores only to this name.
        self.task = Regression if options.task == Regression.name else None
        usual = "predict" if options.outputs == "labels" or self.task else "predict_proba"
        self.output = self.take_ports(inputs, outputs, options.output) or usual

    def close(self) -> None:
        self._channel.close()

    def describe(self, version: str) -> Any:
        asked = inference.message("ModelName")(name=self.name, version=version)
        return self._call("ModelMetadata", asked, _METADATA_SECONDS)

    def is_ready(self, version: str) -> bool:
        asked = inference.message("ModelName")(name=self.name, version=version)
        return bool(self._call("ModelReady", asked, _READY_SECONDS, "Flag").value)

    def predict(self, inputs: Array, columns: Columns) -> Array:
        arrays = self.infer(inputs, columns, [self.output])[1]
        if self.output not in arrays:
            ports = [Port(name, array.dtype, array.shape) for name, array in arrays.items()]
            self.output = choose_output(ports, None, self.outputs).name
        return arrays[self.output]

    def infer(
        self, inputs: Array, columns: Columns, outputs: Sequence[str]
    ) -> tuple[Any, dict[str, Array]]:
        """Calls ModelInfer, and gives the reply and its arrays by name."""
        version = _version.get(Version(""))
        request = inference.message("ModelInferRequest")(
            model_name=self.name, model_version=version.asked
        )
        feeds = self.feeds(inputs, columns) if self.inputs else self._unpublished(inputs, columns)
        for name, array in feeds.items():
            tensor = inference.add_tensor(request.inputs, request.raw_input_contents, name, array)
            # These make MLServer hand its model a DataFrame with strings. Others ignore them.
            if array.dtype.kind == "O":
                tensor.parameters["content_type"].text = "str"
        if columns and set(feeds) == set(columns):
            request.parameters["content_type"].text = "pd"
        for name in outputs:
            request.outputs.add(name=name)
        seconds = min(DEADLINE_SECONDS, seconds_left.get(lambda: DEADLINE_SECONDS)())
        reply = self._call("ModelInfer", request, seconds)
        version.answered = reply.model_version
        self.on_exchange(request.ByteSize(), reply.ByteSize())
        try:
            return reply, inference.read_tensors(reply.outputs, reply.raw_output_contents)
        except MalformedTensor as error:
            raise ModelFailed(f"{self.endpoint} gave a malformed reply: {error}.") from None

    def _unpublished(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        by_column = {} if self._as_one_tensor else cells.as_columns(inputs, columns)
        return by_column or {"input": as_matrix(inputs, columns)}

    def _call(self, name: str, request: Any, seconds: float, reply_type: str = "") -> Any:
        method: Any = self._channel.unary_unary(f"/{inference.SERVICE}/{name}")
        try:
            reply = method(request.SerializeToString(), seconds, self._headers)
        except grpc.RpcError as error:
            kind, public = _FAILURES.get(error.code(), (ModelFailed, "the upstream failed"))
            said = " ".join((error.details() or "").split())[:200]
            raise kind(f"{self.endpoint} gave {error.code().name}: {said}", public) from None
        return inference.message(reply_type or f"{name}Response").FromString(reply)


def _ports(tensors: Any) -> list[Port]:
    return [Port(t.name, inference.dtype_of(t.datatype), tuple(t.shape)) for t in tensors]
