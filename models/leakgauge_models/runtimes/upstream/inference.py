"""A model on a server that speaks the Open Inference Protocol."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from leakgauge_models.common import Array, ModelFailed, digest
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.inputs import Columns, Port, as_matrix, cells
from leakgauge_models.runtimes.base import ModelOptions, choose_output
from leakgauge_models.runtimes.upstream.base import (
    Answer,
    RemoteRuntime,
    Version,
    current_version,
    server_failure,
)
from leakgauge_models.runtimes.upstream.inference_wires import VERSION, GrpcWire, RestWire
from leakgauge_models.tasks import Regression
from leakgauge_proto import calls, inference
from leakgauge_proto.tensors import MalformedTensor

_NO_CREDENTIALS = Credentials()
# How a request holds its rows. KServe builds a DataFrame from typed contents only, and MLServer
# cannot answer those with text.
_TENSOR, _COLUMNS, _TYPED_COLUMNS = "tensor", "columns", "typed columns"


class UpstreamRuntime(RemoteRuntime):
    """A model at HOST:PORT/NAME or a URL. Opening it reads its metadata, and sends no query."""

    was_reached, has_null = True, False

    def __init__(
        self, address: str, options: ModelOptions, credentials: Credentials = _NO_CREDENTIALS
    ) -> None:
        super().__init__(address, options)
        self.wire = (RestWire if calls.is_url(address) else GrpcWire)(address, credentials)
        self.name, self.task = (
            self.wire.name,
            Regression if options.task == Regression.name else None,
        )
        try:
            with self._checked():
                self._read_metadata()
        except BaseException:
            self.close()
            raise

    def _read_metadata(self) -> None:
        self.metadata = said = self.wire.metadata("")
        self.fingerprint = digest(self.endpoint, str(said))
        self.is_leakgauge = said.platform == "leakgauge"
        self.config = self.wire.config("") if said.inputs else None
        self.row_limit = (self.config and self.config.max_batch_size) or None
        self.datatypes = {each.name: each.datatype for each in said.inputs}
        self.wire.sends_bytes |= any(
            t.datatype in inference.ONLY_RAW for t in (*said.inputs, *said.outputs)
        )
        inputs, outputs = _ports(said.inputs), _ports(said.outputs)
        self.has_rows = bool(self.row_limit) or _has_rows(inputs, outputs)
        if not self.has_rows:
            inputs, outputs = (
                [p._replace(shape=(1, *p.shape)) for p in each] for each in (inputs, outputs)
            )
        self.output = self.take_ports(inputs, outputs, self._options.output)

    def close(self) -> None:
        self.wire.close()

    def describe(self, version: str) -> Any:
        with self._checked():
            return self.wire.metadata(version)

    def is_ready(self, version: str = "") -> bool:
        return self.wire.is_ready(version)

    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        def send(form: tuple[str, str]) -> Any:
            names = [form[1]] if form[1] and not every else []
            return self.infer(self.request(inputs, columns, names, form[0]))

        reply = self._in_its_form([*product(self._layouts(inputs, columns), self._names())], send)
        found = self.read(reply)
        self.unnamed_columns = len(columns or ()) * (self._form[0] == _TENSOR)
        if self.output not in found and not every:
            ports = [Port(name, a.values.dtype, a.values.shape) for name, a in found.items()]
            named = self._options.output or self._form[1]
            self.output = choose_output(ports, named if named in found else None, self.outputs).name
        return found

    def answers_with(
        self, inputs: Array, columns: Columns, names: Sequence[str]
    ) -> dict[str, Answer]:
        if not names:
            return self.answers(inputs, columns)
        takes_names = bool(self._form[1])
        wanted = [self.output, *names] if takes_names else []
        return self.read(self.infer(self.request(inputs, columns, wanted)))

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
        layout = layout or self._form[0]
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
            each.name: Answer(
                arrays[each.name] if self.has_rows else arrays[each.name][None],
                each.datatype,
                inference.parameters_of(each),
            )
            for each in reply.outputs
        }

    def _layouts(self, inputs: Array, columns: Columns) -> list[str]:
        """The layouts that the server may take, the likeliest first."""
        if not columns or self.tensor or (self._options.shape and not self.inputs):
            return [_TENSOR]
        layouts = [_COLUMNS]
        if isinstance(self.wire, GrpcWire) and self.config is None:
            layouts = (
                [_TYPED_COLUMNS] if self.wire.server == "kserve" else [_COLUMNS, _TYPED_COLUMNS]
            )
        return layouts if self.inputs or cells.text_columns(inputs).any() else [*layouts, _TENSOR]

    def _names(self) -> list[str]:
        """The output to ask for, where "" names none."""
        if self.metadata.outputs or self._options.output:
            return [self.output]
        # MLServer publishes nothing unless configured, and gives scores only to this name.
        # KServe runs its model before it refuses a name, so it is sent none.
        usual = "predict" if self.outputs == "labels" or self.task else "predict_proba"
        return [""] if self.wire.server == "kserve" else [usual, ""]

    def _feeds(self, inputs: Array, columns: Columns, by_column: bool) -> Mapping[str, Array]:
        if self.inputs:
            return self.feeds(inputs, columns)
        if cells.is_text_input(columns):
            return {"text": inputs[:, 0]}
        return (
            cells.as_columns(inputs, columns)
            if by_column
            else {"input": as_matrix(inputs, columns)}
        )

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except MalformedTensor as error:
            said = f"{self.endpoint} gave a malformed reply: {error}."
            raise server_failure(ModelFailed, said) from None


def _ports(tensors: Any) -> list[Port]:
    return [Port(t.name, inference.dtype_of(t.datatype), tuple(t.shape)) for t in tensors]


def _has_rows(inputs: Sequence[Port], outputs: Sequence[Port]) -> bool:
    """Whether the first dimension counts rows, or the model takes one record with none."""
    if not inputs or not inputs[0].shape or inputs[0].shape[0] < 1:
        return True
    rows, *record = inputs[0].shape
    if not record and len(inputs) == 1:
        return False
    # An image [3, H, W] and three scores are likelier than a batch of three.
    alike = [
        p
        for p in outputs
        if p.shape[:1] in ((rows,), (-1,)) and (len(record), len(p.shape)) != (2, 1)
    ]
    return bool(alike) or not outputs
