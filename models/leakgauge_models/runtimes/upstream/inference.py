"""A model on a server that speaks the Open Inference Protocol."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from leakgauge_models.common import Array, ModelFailed, digest
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.inputs import Columns, Port, as_matrix, cells, kind_of_columns
from leakgauge_models.runtimes.ports import RuntimeWithPorts, choose_output
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.base import (
    RemoteRuntime,
    Version,
    current_version,
    numeric_task,
    server_failure,
)
from leakgauge_models.runtimes.upstream.inference_wires import VERSION, GrpcWire, RestWire
from leakgauge_models.runtimes.upstream.relays import Answer, current_relay
from leakgauge_proto import calls, inference
from leakgauge_proto.tensors import MalformedTensor

# The keys of a reply's document, beside the names of its outputs.
ID = "id"
PARAMETERS = "parameters"
OUTPUT_PARAMETERS = "output_parameters"
CONTENT_TYPE = "content_type"  # the parameter that says how to decode a tensor
_NO_CREDENTIALS = Credentials()
# How a request holds its rows. KServe builds a DataFrame from typed contents only, and MLServer
# cannot answer those with text.
_TENSOR = "tensor"
_COLUMNS = "columns"
_TYPED_COLUMNS = "typed columns"


class _Form(NamedTuple):
    """One way to ask, which a server may or may not take."""

    layout: str
    output: str  # to ask for by name, or "" to name none


class UpstreamRuntime(RemoteRuntime, RuntimeWithPorts):
    """A model at HOST:PORT/NAME or a URL. Opening it reads its metadata, and sends no query."""

    was_reached = True
    has_null = False

    def __init__(
        self, address: str, options: ServerOptions, credentials: Credentials = _NO_CREDENTIALS
    ) -> None:
        super().__init__(address, options)
        self.wire: RestWire | GrpcWire
        if calls.is_url(address):
            self.wire = RestWire(address, credentials, self.cloud)
        else:
            self.wire = GrpcWire(address, credentials)
        self.name = self.wire.name
        self.task = numeric_task(options)
        try:
            with self._checked():
                self._read_metadata()
        except BaseException:
            self.close()
            raise

    def _read_metadata(self) -> None:
        self.metadata = metadata = self.wire.metadata("")
        self.fingerprint = digest(self.endpoint, str(metadata))
        self.is_leakgauge = metadata.platform == "leakgauge"
        self.config = self.wire.config("") if metadata.inputs else None
        if self.config and self.config.max_batch_size:
            self.row_limit = self.config.max_batch_size
        self.datatypes = {tensor.name: tensor.datatype for tensor in metadata.inputs}
        tensors = [*metadata.inputs, *metadata.outputs]
        if any(tensor.datatype in inference.ONLY_RAW for tensor in tensors):
            self.wire.sends_bytes = True
        inputs = _ports(metadata.inputs)
        outputs = _ports(metadata.outputs)
        self.has_rows = bool(self.row_limit) or _has_rows(inputs, outputs)
        if not self.has_rows:
            inputs = _with_one_row(inputs)
            outputs = _with_one_row(outputs)
        self.output = self.take_ports(inputs, outputs, self._options.output)

    def close(self) -> None:
        self.wire.close()

    def describe(self, version: str) -> Any:
        with self._checked():
            return self.wire.metadata(version)

    def is_ready(self, version: str = "") -> bool:
        return self.wire.is_ready(version)

    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        def send(form: _Form) -> Any:
            names = [form.output] if form.output and not every else []
            return self.infer(self.request(inputs, columns, names, form.layout))

        layouts = self._layouts(inputs, columns)
        outputs = self._names()
        forms = [_Form(layout, output) for layout in layouts for output in outputs]
        found = self.read(self._in_its_form(forms, send))
        self.unnamed_columns = len(columns or ()) if self._form.layout == _TENSOR else 0
        if self.output not in found and not every:
            arrays = {name: answer.values for name, answer in found.items()}
            ports = [Port(name, array.dtype, array.shape) for name, array in arrays.items()]
            named = self._options.output or self._form.output
            self.output = choose_output(ports, named if named in found else None, self.outputs).name
        return found

    def answers_with(
        self, inputs: Array, columns: Columns, names: Sequence[str]
    ) -> dict[str, Answer]:
        relay = current_relay.get()
        further = relay.outputs if relay else None
        if not names and further is None:
            return self.answers(inputs, columns)
        takes_names = bool(self._form.output)
        wants_usual_reply = further is not None and not further
        wanted: list[str] = []
        if takes_names and not wants_usual_reply:
            wanted = list(dict.fromkeys([self.output, *names, *(further or ())]))
        answers = self.read(self.infer(self.request(inputs, columns, wanted)))
        if self.output not in answers:
            raise server_failure(ModelFailed, f"{self.endpoint} no longer gives {self.output}.")
        return answers

    def passes_row_fields(self) -> bool:
        # A gateway may drop a leakgauge service's metadata over HTTP, but hardly over gRPC.
        is_worth_asking = self.is_leakgauge or isinstance(self.wire, RestWire)
        return is_worth_asking and self.wire.passes_row_fields()

    def document_of(self, answers: Mapping[str, Answer]) -> Any:
        """Has each output under its name. The scores, which may be many, are left as None."""
        reply = answers[self.output].reply
        document: dict[str, Any] = {ID: reply.id} if reply.id else {}
        if reply.parameters:
            document[PARAMETERS] = dict(sorted(inference.parameters_of(reply).items()))
        for name, answer in answers.items():
            for key in sorted(answer.parameters.keys() - {CONTENT_TYPE}):
                of_output = document.setdefault(OUTPUT_PARAMETERS, {}).setdefault(name, {})
                of_output[key] = answer.parameters[key]
        for name, answer in answers.items():
            document[name] = None if name == self.output else answer.values.tolist()
        return document

    def request(
        self,
        inputs: Array,
        columns: Columns,
        outputs: Sequence[str],
        layout: str = "",
    ) -> Any:
        """Builds a ModelInferRequest, by default in the form that the server has taken."""
        version = current_version.get(Version("")).asked
        request = inference.message("ModelInferRequest")(
            model_name=self.name, model_version=version
        )
        layout = layout or self._form.layout
        feeds = self._feeds(inputs, columns, layout != _TENSOR)
        if columns and set(feeds) == set(columns):
            # With this, MLServer and KServe hand their model a DataFrame. Others ignore it.
            request.parameters["content_type"].text = "pd"
        raw = None if layout == _TYPED_COLUMNS else request.raw_input_contents
        for name, array in feeds.items():
            values = array if self.has_rows else array[0]
            tensor = inference.add_tensor(
                request.inputs, raw, name, values, self.datatypes.get(name, "")
            )
            if array.dtype.kind == "O":
                tensor.parameters["content_type"].text = "str"
        for name in outputs:
            request.outputs.add(name=name)
        return request

    def infer(self, request: Any) -> Any:
        with self._checked():
            reply = self.wire.infer(request, self._seconds, self.on_exchange)
        if VERSION.fullmatch(reply.model_version):
            current_version.get(Version("")).answered = reply.model_version
        return reply

    def read(self, reply: Any) -> dict[str, Answer]:
        with self._checked():
            arrays = inference.read_tensors(reply.outputs, reply.raw_output_contents)
        return {
            tensor.name: Answer(
                arrays[tensor.name] if self.has_rows else arrays[tensor.name][None],
                tensor.datatype,
                inference.parameters_of(tensor),
                reply,
            )
            for tensor in reply.outputs
        }

    def _layouts(self, inputs: Array, columns: Columns) -> list[str]:
        """Lists the layouts that the server may take, the likeliest first."""
        if not columns or self.tensor or (self._options.shape and not self.inputs):
            return [_TENSOR]
        if not isinstance(self.wire, GrpcWire) or self.config is not None:
            layouts = [_COLUMNS]
        elif self.wire.server == "kserve":
            layouts = [_TYPED_COLUMNS]
        else:
            layouts = [_COLUMNS, _TYPED_COLUMNS]
        if not self.inputs and not cells.text_columns(inputs).any():
            layouts.append(_TENSOR)
        return layouts

    def _names(self) -> list[str]:
        """Lists the outputs to try asking for, where "" names none."""
        if self.metadata.outputs or self._options.output:
            return [self.output]
        # MLServer publishes nothing unless configured, and gives scores only to this name.
        # KServe runs its model before it refuses a name, so it is sent none.
        usual = "predict" if self.outputs == "labels" or self.task else "predict_proba"
        return [""] if self.wire.server == "kserve" else [usual, ""]

    def _feeds(self, inputs: Array, columns: Columns, by_column: bool) -> Mapping[str, Array]:
        if self.inputs:
            return self.feeds(inputs, columns)
        if kind_of_columns(columns).is_one_value:
            return {"text": inputs[:, 0]}
        if by_column:
            return cells.as_columns(inputs, columns)
        return {"input": as_matrix(inputs, columns)}

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except MalformedTensor as error:
            message = f"{self.endpoint} gave a malformed reply: {error}."
            raise server_failure(ModelFailed, message) from None


def _ports(tensors: Any) -> list[Port]:
    return [
        Port(tensor.name, inference.dtype_of(tensor.datatype), tuple(tensor.shape))
        for tensor in tensors
    ]


def _with_one_row(ports: Sequence[Port]) -> list[Port]:
    return [port._replace(shape=(1, *port.shape)) for port in ports]


def _has_rows(inputs: Sequence[Port], outputs: Sequence[Port]) -> bool:
    """Whether the first dimension counts rows, or the model takes one record with none."""
    if not inputs or not inputs[0].shape or inputs[0].shape[0] < 1:
        return True
    rows, *record = inputs[0].shape
    if not record and len(inputs) == 1:
        return False

    def has_as_many_rows(output: Port) -> bool:
        # An image [3, H, W] and three scores are likelier than a batch of three.
        is_image_with_scores = len(record) == 2 and len(output.shape) == 1
        return output.shape[:1] in ((rows,), (-1,)) and not is_image_with_scores

    return not outputs or any(map(has_as_many_rows, outputs))
