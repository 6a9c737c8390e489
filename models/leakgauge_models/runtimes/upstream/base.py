"""What all models on another server share: deadlines, versions, splitting and a request's form."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from leakgauge_models.common import Array, InputsRefused, ModelFailed, errors, joined
from leakgauge_models.common.errors import TooManyRows, UpstreamError
from leakgauge_models.common.jobs import current_job
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.clouds import cloud_of, shown_address
from leakgauge_models.runtimes.upstream.relays import Answer, KeptReply, current_relay
from leakgauge_models.tasks import Task

Form = TypeVar("Form")
Result = TypeVar("Result")
# How long a prediction, a model's metadata and a check of readiness may take.
USUAL_SECONDS = 60.0
METADATA_SECONDS = 20.0
READY_SECONDS = 2.0
# Told of each prediction's request: the bytes sent, those received, and whether it was refused.
OnExchange = Callable[[int, int, bool], None]
_PUBLIC: dict[type[ModelFailed], str] = {
    errors.ModelAway: "the upstream cannot be reached",
    errors.ReplyBroken: "the upstream cannot be reached",
    errors.ModelBusy: "the upstream is busy",
    errors.ModelSlow: "the upstream did not answer in time",
    errors.NoSuchModel: "the upstream has no such model or version",
    InputsRefused: "the upstream refused these inputs",
    TooManyRows: "a row is too large for the upstream",
}


@dataclass
class Version:
    asked: str
    answered: str = ""  # by the upstream's own account. A local model has no versions


current_version: ContextVar[Version] = ContextVar("version")


@contextmanager
def model_version(asked: str) -> Iterator[Version]:
    """Asks an upstream for this version within the block. "" leaves the choice to it."""
    version = Version(asked)
    token = current_version.set(version)
    try:
        yield version
    finally:
        current_version.reset(token)


class RemoteRuntime(Runtime):
    """A model on another server. Each protocol's subclass sends one request, in `answers`."""

    is_remote = True
    output = ""  # the name of the one that is read
    # Whether it splits a request that is too large. A caller who pays for each reply does that.
    splits = True
    has_null = True  # whether a missing text can travel as such
    unnamed_columns = 0  # how many of a table's it has taken by position
    was_reached = False  # when it was opened
    is_leakgauge = False  # whether the server has shown itself to be a leakgauge service

    def __init__(self, address: str, options: ServerOptions) -> None:
        self.cloud = cloud_of(address, options)
        self.endpoint = shown_address(address, options)
        self.outputs = options.outputs
        self.on_exchange: OnExchange = lambda sent, received, refused: None
        self._options = options
        self._form: Any = None  # of a request, once the server has taken one
        self.columns = self.columns or options.columns

    @abstractmethod
    def answers(self, inputs: Array, columns: Columns, every: bool = False) -> dict[str, Answer]:
        """Sends one request. Gives `output` by its name, or `every` output of a usual reply."""

    @abstractmethod
    def is_ready(self, version: str = "") -> bool:
        """Asks the server whether the model can answer."""

    @abstractmethod
    def close(self) -> None: ...

    def passes_row_fields(self) -> bool:
        """Asks whether the server is a leakgauge proxy that gives more of a row than its answer."""
        return False

    def document_of(self, answers: Mapping[str, Answer]) -> Any:
        """Returns the whole reply that these answers came in, as parsed JSON."""
        return answers[self.output].reply

    def answers_with(
        self, inputs: Array, columns: Columns, names: Sequence[str]
    ) -> dict[str, Answer]:
        """Sends one request. Gives `output` and these other outputs by name, and perhaps more."""
        return self.answers(inputs, columns, every=bool(names))

    def other_outputs(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        # A request that names an output may get others than a usual one does.
        named = self.answers(inputs, columns)
        usual = self.answers(inputs, columns, every=True)
        answers = usual | named
        return {name: answer.values for name, answer in answers.items() if name != self.output}

    def predict(self, inputs: Array, columns: Columns) -> Array:
        return self.predict_with(inputs, columns, ())[0]

    def predict_with(self, inputs: Array, columns: Columns, names: Sequence[str]) -> list[Array]:
        try:
            answers = self.answers_with(inputs, columns, names)
        except TooManyRows:
            if len(inputs) == 1 or not self.splits:
                raise
            halves = [self.predict_with(half, columns, names) for half in np.array_split(inputs, 2)]
            return [joined(parts) for parts in zip(*halves, strict=True)]
        lacking = [name for name in names if name not in answers]
        if lacking:
            raise server_failure(ModelFailed, f"{self.endpoint} no longer gives {lacking[0]}.")
        if relay := current_relay.get():
            relay.replies.append(KeptReply(len(inputs), self.document_of(answers), answers))
        return [answers[name].values for name in (self.output, *names)]

    @property
    def _seconds(self) -> float:
        """How long the next reply may take."""
        return min(self._options.timeout or USUAL_SECONDS, current_job().seconds_left)

    def _in_its_form(self, forms: Sequence[Form], send: Callable[[Form], Result]) -> Result:
        """Sends in each form until the server takes one, and keeps to that one from then on."""
        refusals: list[ModelFailed] = []
        candidates = forms if self._form is None else [self._form]
        for form in candidates:
            try:
                result = send(form)
            except (InputsRefused, UpstreamError) as refusal:
                refusals.append(refusal)
            else:
                self._form = form
                return result
        raise self._refusal_of_all(candidates, refusals)

    def _refusal_of_all(self, forms: Sequence[Any], refusals: list[ModelFailed]) -> ModelFailed:
        """Returns the error to raise when each of these forms has been refused."""
        return refusals[0]


def numeric_task(options: ServerOptions) -> type[Task] | None:
    """Returns the user's task if it predicts numbers, which no reply could tell from labels."""
    task = options.stated_task
    return task if task is not None and task.predicts_numbers else None


def server_failure(kind: type[ModelFailed], message: str, **facts: Any) -> ModelFailed:
    """Makes an error with a text for a proxy's callers, who must not see the upstream's own."""
    failure = kind(message, _PUBLIC.get(kind, "the upstream failed"))
    vars(failure).update(facts)
    return failure
