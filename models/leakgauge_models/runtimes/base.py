"""The interfaces of a model format and a runtime, and what an owner may say of her model."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field

from leakgauge_models.common import Array, InputsRefused, LeakgaugeError, label_text, some_of
from leakgauge_models.common.settings import AnyCase, CommaSeparated, comma_separated
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.typed_tables import cells_of
from leakgauge_models.inputs import Columns, as_matrix, cells
from leakgauge_models.inputs.cells import is_text_input
from leakgauge_models.inputs.layout import Layout, Pixels, Port
from leakgauge_models.tasks import LanguageModelling, OutputKind, Regression, Task


def _labels(value: Any) -> Any:
    return value if value is None else [label_text(each) for each in comma_separated(value)]


TaskName = Literal["classification", "regression", "language-model"]
FloatType = Literal["float32", "bfloat16", "float16"]


class ModelOptions(Pixels):
    task: Annotated[TaskName, AnyCase] | None = None
    outputs: Annotated[OutputKind, AnyCase] | None = None
    output: str | None = None  # its name, where the model has several
    classes: Annotated[tuple[str, ...] | None, BeforeValidator(_labels)] = None
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...] | None, CommaSeparated] = None
    batch: int | None = Field(default=None, ge=1)  # the most rows that the model takes at once
    trust: Annotated[tuple[str, ...], CommaSeparated] = ()
    allow_pickle: bool = False
    trust_remote_code: bool = False
    context: int | None = Field(default=None, ge=2, le=2**20)  # the most tokens read of a text
    dtype: Annotated[FloatType, AnyCase] | None = None  # in which a text model computes
    rounded_to: Annotated[FloatType, AnyCase] | None = None  # a text model's weights, once loaded
    learning_rate: float | None = Field(default=None, gt=0, le=1)  # to fine-tune references at
    name: str | None = None  # at a /v1/completions endpoint
    columns: Annotated[tuple[str, ...] | None, CommaSeparated] = None  # that a server takes
    array: bool | None = None  # it takes plain numbers, though in the shape of images
    weights: str | None = None  # a file with the module's state_dict
    base: str | None = None  # the pretrained model that it was fine-tuned from
    preprocess: bool | None = None  # with the resizing and scaling that its library records
    cropped: bool | None = None  # images come resized and cropped, and need only scaling
    rounds: int | None = Field(default=None, ge=1)  # of a booster's, the first to predict with
    request: str | None = None  # where the rows go in a JSON body
    response: str | None = None  # where the answers are in a JSON reply
    rows: Annotated[Literal["lists", "objects"], AnyCase] | None = None  # a table's, in JSON
    timeout: float | None = Field(default=None, gt=0, le=86_400)  # seconds, for a server's reply

    def shared_with_base(self) -> "ModelOptions":
        """The options that a model's base and its references share with it."""
        task = self.task if self.task == LanguageModelling.name else None
        return ModelOptions(
            task=task,
            context=self.context,
            trust_remote_code=self.trust_remote_code,
            dtype=self.dtype,
            rounded_to=self.rounded_to,
        )

    def of_text(self) -> "ModelOptions":
        return self.shared_with_base()

    def of_pixels(self) -> Pixels:
        return self.pixel_settings()

    def wanted_tokens(self) -> tuple[Any, ...]:
        return getattr(self, "added_tokens", ())

    def pixel_settings(self) -> Pixels:
        return Pixels(**{name: getattr(self, name) for name in Pixels.model_fields})


if TYPE_CHECKING:
    from pandas import DataFrame

# Fewer members with unknown values than this may be those of a validation split.
MANY_UNKNOWN = 0.05


class Remark(NamedTuple):
    """A warning about a model. It quotes no record, since an audit's page may be shared."""

    text: str
    is_doubt: bool = False  # whether it keeps an audit from finding that nothing leaks


class ModelFormat:
    """What a kind of model is loaded from. Most formats are also their own Runtime."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    saved_suffix = ""  # of the file that `Runtime.save` writes, if it can

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        """Reads a file with one of `suffixes`. Gives a Runtime, or an object for `wrap`."""
        raise NotImplementedError

    @classmethod
    def wrap(cls, model: Any, options: ModelOptions) -> "Runtime | None":
        """The runtime of an object in memory, or None if that is not of this format."""
        return None


class Runtime(ModelFormat, ABC):
    """Runs one model. An attribute is None where the model does not say it of itself."""

    task: type[Task] | None = None
    fingerprint = ""
    inputs: Sequence[Port] = ()
    columns: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    outputs: OutputKind | None = None
    width: int | None = None  # of a row's output
    differentiable = False
    max_rows: int | None = None  # at once, where a row takes far more memory than its input
    row_limit: int | None = None  # the most that its server takes
    is_remote = False
    is_torch_network = False
    runs_alone = False  # whether one call to it must end before another begins
    is_heavy = False  # too slow for an audit to search by default
    can_clone = False
    max_tokens: int | None = None  # past which a text is cut
    base: str | None = None  # the pretrained text model that it was fine-tuned from
    changes: Mapping[str, Any] = {}  # settings in which its clones differ from it

    @abstractmethod
    def predict(self, inputs: Array, columns: Columns) -> Array:
        """Gives the raw outputs. `inputs` are cells where there are `columns`."""

    def other_outputs(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        """Its outputs beside the one that is read, by name. Some may hold labels of its own."""
        return {}

    def predict_with(self, inputs: Array, columns: Columns, names: Sequence[str]) -> list[Array]:
        """Gives the raw outputs, and then each of these other outputs."""
        others = self.other_outputs(inputs, columns)
        return [self.predict(inputs, columns), *(others[name] for name in names)]

    def share_between_clients(self) -> None:
        """Has a long call pause now and then for other callers, if it can."""

    def texts_as_read(self, texts: Sequence[str]) -> list[str]:
        """The texts, of which a very long one may lose an end that the model never reads."""
        return [*texts]

    def token_counts(self, texts: Sequence[str]) -> Array | None:
        """The tokens in each text, up to one past `max_tokens`. None if it cannot count them."""
        return None

    def writes_special_tokens(self, texts: Sequence[str]) -> bool:
        """Whether any text spells a token that its tokenizer would add, and so is not added."""
        return False

    def learn_columns(self, data: Dataset) -> None:
        """Sets `columns`, if calls on these records show that it takes them by name after all."""

    def take_classes(self, classes: Sequence[str]) -> None:
        """Notes the classes in column order, for outputs that come by name."""

    def fit_clone(self, data: Dataset, layout: Layout, seed: int) -> Any:
        """Trains a new model on `data`, as this one was trained. Needs `can_clone`."""
        raise NotImplementedError

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """The same model, whose clones train with these settings in place of its own."""
        made = copy.copy(self)
        made.changes = changes
        return made

    def deployable(self, clone: Any) -> Any:
        """The Runtime of a trained clone as the kind of object that this model was."""
        raise NotImplementedError

    @property
    def clone_note(self) -> str:
        """What a report adds to "cloned from", where clones retrain a part that was frozen."""
        return ""

    @property
    def clone_assumptions(self) -> list[str]:
        """What its clones take for granted, since the model does not record it."""
        return []

    @property
    def clones_guess_settings(self) -> bool:
        """Whether it has lost settings of its training, so that its clones take defaults."""
        return False

    def settings(self) -> dict[str, Any]:
        """The settings of its training, by its library's names, where it has them."""
        return {}

    def settings_hash(self) -> str:
        """A hash of how clones are trained, for a model whose source may change unseen."""
        return self.fingerprint

    def save(self, path: Path, example: Array) -> None:
        """Writes a file that `load` reads, and that runs no code. `example` is some inputs."""
        raise NotImplementedError

    def predict_frame(self, frame: "DataFrame") -> Array:
        """Calls it as its owner would, on a table that pandas has read."""
        columns = [cells_of(column) for _, column in frame.items()]
        return self.predict(cells.from_columns(columns), dict.fromkeys(frame.columns))

    def require_read_rightly(self, members: Array) -> None:
        """Refuses a model that these members show to answer otherwise than it is read."""

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        """Signs that it is not being called as its owner calls it, from some of its members."""
        return []

    @property
    def tensor(self) -> Port | None:
        """The input, where it is one tensor."""
        return self.inputs[0] if self.inputs and not self.columns else None

    @property
    def schema(self) -> TableSchema:
        """What the model says of its columns."""
        text = tuple(port.name for port in self.inputs if port.dtype.kind == "O")
        return TableSchema(columns=self.columns, text=text if self.columns else ())

    def take_ports(self, inputs: Sequence[Port], outputs: Sequence[Port], name: str | None) -> str:
        """Notes the ports, of which several are columns. Gives the name of the output to read."""
        self.inputs = inputs
        if len(inputs) > 1:
            if not all(port.is_single for port in inputs):
                raise LeakgaugeError(
                    "The model has several inputs that are not single columns: "
                    f"{some_of(port.name for port in inputs)}. Wrap it in a module:function."
                )
            self.columns = tuple(port.name for port in inputs)
        if not outputs:
            return name or ""
        chosen = choose_output(outputs, name, self.outputs)
        if chosen.dtype.kind != "f" and chosen.is_single and self.task is not Regression:
            self.outputs = "labels"
        elif len(chosen.shape) == 2 and chosen.shape[1] > 0:
            self.width = chosen.shape[1]
        return chosen.name

    def feeds(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        """An array for each input port, of its type."""
        if self.tensor is not None and self.tensor.dtype.kind == "O" and is_text_input(columns):
            return {self.tensor.name: inputs.reshape(-1, *[1] * (len(self.tensor.shape) - 1))}
        if self.tensor is not None:
            return {self.tensor.name: _cast(as_matrix(inputs, columns), self.tensor)}
        return {
            port.name: _cast(column, port).reshape(len(inputs), *[1] * (len(port.shape) - 1))
            for port, column in zip(self.inputs, inputs.T, strict=True)
        }


def choose_output(outputs: Sequence[Port], name: str | None, kind: OutputKind | None) -> Port:
    if name is not None:
        fitting = [port for port in outputs if port.name == name]
    else:
        by_type = [port for port in outputs if (port.dtype.kind == "f") != (kind == "labels")]
        by_name = [port for port in by_type if re.search("prob|logit|score", port.name.lower())]
        fitting = by_name[:1] or by_type or [*outputs]
    if len(fitting) != 1:
        raise LeakgaugeError(
            f"The model's outputs are {some_of((port.name for port in outputs), 8)}. "
            "Name the one to read: --model-option output=NAME."
        )
    return fitting[0]


def _cast(values: Array, port: Port) -> Array:
    if port.dtype.kind == "O":
        texts = ["" if cell != cell or cell is None else cell for cell in values]
        return np.array([t if isinstance(t, str) else label_text(t) for t in texts], object)
    try:
        numbers = values.astype(np.float64) if values.dtype == object else values
    except ValueError:
        said = f"The model's input {port.name!r} takes numbers, and was given text."
        raise InputsRefused(said, "a column of numbers holds text") from None
    if port.dtype.kind != "f" and np.isnan(numbers).any():
        said = f"The model's input {port.name!r} cannot be missing."
        raise InputsRefused(said, "a column of whole numbers has a missing cell")
    return (numbers if port.dtype.kind == "f" else np.rint(numbers)).astype(port.dtype, copy=False)
