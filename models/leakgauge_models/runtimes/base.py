"""The two interfaces behind every model: a format that loads it, and a runtime that calls it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.typed_tables import cells_of
from leakgauge_models.inputs import Columns, Layout, Port, cells
from leakgauge_models.runtimes.remarks import Remark
from leakgauge_models.tasks import OutputKind, Task
from leakgauge_models.tasks.completions import Completion
from leakgauge_models.tasks.generation import GenerationRequest

if TYPE_CHECKING:
    from pandas import DataFrame

NOTE = "leakgauge_training"  # the name under which a model stores its `Runtime.note`


class ModelFormat:
    """Recognises one kind of model, in a file or in memory. It is listed in `formats.FORMATS`.

    A format with files sets `suffixes` and defines `load`. One with objects defines `wrap`. Most
    formats are the same class as their Runtime. They are two where importing the runtime would
    import a large library, as with torch.

    Both methods are given the user's `ModelOptions`. Annotate them with the class of the format's
    own options, or with `GeneralOptions`, so that mypy keeps the format to those.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that `load` reads, in lower case
    saved_suffix = ""  # of the file that `Runtime.save` writes, if it can

    @classmethod
    def load(cls, path: Path, options: Any) -> Any:
        """Reads a file. Returns its Runtime, or an object that some format's `wrap` takes."""
        raise NotImplementedError

    @classmethod
    def wrap(cls, model: Any, options: Any) -> "Runtime | None":
        """Returns the runtime of an object in memory, or None if that is not of this format."""
        return None


class Runtime(ModelFormat, ABC):
    """Calls one model, as its own library would. `ModelAdapter` makes a `Model` of it.

    Only `predict` has to be written. The adapter batches the inputs, checks the outputs, and
    works out from the data whatever the attributes leave as None. The rest is optional:

    - For an audit to train references like the model, set `can_clone` and write `fit_clone`.
    - For searches to run those references later, set `saved_suffix` and write `save`.
    - For attacks that use gradients, set `differentiable` and write `gradients`.
    """

    # What the model says of itself.
    task: type[Task] | None = None
    fingerprint = ""  # a hash that changes with the model. `open_runtime` sets it for a file
    inputs: Sequence[Port] = ()
    columns: tuple[str, ...] | None = None  # where it takes a table's columns by name
    classes: tuple[str, ...] | None = None  # in the order of its outputs
    outputs: OutputKind | None = None
    gives_margins = False  # its "logits" rank records, but stand for no probabilities
    has_linear_head = False  # its outputs are then logits, however they look
    width: int | None = None  # of a row's output
    max_tokens: int | None = None  # past which a text is cut
    base: str | None = None  # the pretrained text model that it was fine-tuned from

    # How it may be called.
    differentiable = False
    max_rows: int | None = None  # at once, where a row takes far more memory than its input
    row_limit: int | None = None  # the most rows that its server takes
    is_remote = False
    runs_alone = False  # whether one call to it must end before another begins
    is_heavy = False  # too slow for an audit to search by default

    # What a language model offers.
    scores_prompts = True  # whether `predict` works. A chat endpoint only generates
    generates = False
    scores_replies = False  # whether it gives the log-probabilities of the tokens that it generates
    context_length: int | None = None  # of an upstream, as it states it. `max_tokens` may be less

    # How models like it can be trained.
    can_clone = False
    is_torch_network = False  # `training.own_modules` can train its architecture again
    changes: Mapping[str, Any] = {}  # settings in which its clones differ from it
    is_retuned = False  # its clones have other settings or are students, so its tuning is void

    # Predicting.

    @abstractmethod
    def predict(self, inputs: Array, columns: Columns) -> Array:
        """Returns the raw outputs of one batch, with the rows first.

        With `columns`, the inputs are a table's cells [rows, columns], which may be text or
        missing. Otherwise they are numbers, in the model's own shape and scale.
        """

    def other_outputs(self, inputs: Array, columns: Columns) -> dict[str, Array]:
        """Returns its outputs beside the one that is read, by name. Some may hold labels."""
        return {}

    def predict_with(self, inputs: Array, columns: Columns, names: Sequence[str]) -> list[Array]:
        """Returns the raw outputs, and then each of these other outputs."""
        others = self.other_outputs(inputs, columns)
        return [self.predict(inputs, columns), *(others[name] for name in names)]

    def predict_frame(self, frame: "DataFrame") -> Array:
        """Calls the model as its owner would, on a table that pandas has read."""
        columns = [cells_of(column) for _, column in frame.items()]
        return self.predict(cells.from_columns(columns), dict.fromkeys(frame.columns))

    def gradients(
        self, inputs: Array, labels: Array, of_confidence: bool, kind: OutputKind | None
    ) -> tuple[Array, Array, Array]:
        """Returns the logits, each row's loss, and the loss's gradient by the inputs."""
        raise NotImplementedError

    def share_between_clients(self) -> None:
        """Has a long call pause now and then for other callers, if it can."""

    # Describing the inputs and outputs.

    @property
    def tensor(self) -> Port | None:
        """The model's input, where that is one tensor and not named columns."""
        return self.inputs[0] if self.inputs and not self.columns else None

    @property
    def schema(self) -> TableSchema:
        """What the model says of its columns."""
        text = tuple(port.name for port in self.inputs if port.dtype.kind == "O")
        return TableSchema(columns=self.columns, text=text if self.columns else ())

    @property
    def predicts_numbers(self) -> bool:
        """Whether it declares a task whose outputs are measurements."""
        return self.task is not None and self.task.predicts_numbers

    @property
    def scores_classes(self) -> bool:
        """Whether it declares a task whose outputs are scores of classes."""
        return self.task is not None and self.task.scores_classes

    def learn_columns(self, data: Dataset) -> None:
        """Sets `columns`, if calls on these records show that it takes them by name after all."""

    def learn_spellings(self, data: Dataset) -> None:
        """Finds how training spelt these records' categories, if it keeps only their hashes.

        The first call decides.
        """

    def take_classes(self, classes: Sequence[str]) -> None:
        """Notes the classes in column order, for outputs that come by name."""

    # Reading texts.

    def texts_as_read(self, texts: Sequence[str]) -> list[str]:
        """Returns the texts. A very long one may lose an end that the model never reads."""
        return list(texts)

    def token_counts(self, texts: Sequence[str]) -> Array | None:
        """Counts each text's tokens, up to one past `max_tokens`. None if it cannot."""
        return None

    def writes_special_tokens(self, texts: Sequence[str]) -> bool:
        """Whether any text spells a token that its tokenizer would add, and so is not added."""
        return False

    def paused(self) -> AbstractContextManager[None]:
        """Takes the current client's turn at the model for a block, if it has turns."""
        return nullcontext()

    # Generating text.

    def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        """Answers each request, if it `generates`."""
        raise NotImplementedError

    def stream(self, request: GenerationRequest) -> Generator[Completion, None, None]:
        """Yields an answer piece by piece. Closing the generator ends the work."""
        yield from self.generate([request])

    # Checking that it is called as its owner calls it.

    def require_read_rightly(self, members: Array) -> None:
        """Refuses a model if these members show that its answers are misread."""

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        """Looks for signs, in some of its members, that it gets other inputs than in training."""
        return []

    def training_rows(self) -> int | None:
        """How many rows it was trained on, where it records that. Weights can distort the count."""
        return None

    # Training and storing clones.

    def fit_clone(self, data: Dataset, layout: Layout, seed: int) -> Any:
        """Trains a new model on `data`, as this one was trained.

        The columns of `data` are this model's, in its order. For a classifier, `data.y` holds
        indexes into `data.classes`, which are this model's classes in the order of its outputs.
        `layout.to_native(data.inputs())` gives the inputs as `predict` gets them, which matters
        for images. Returns the Runtime of the new model, or an object that some `wrap` takes.
        """
        raise NotImplementedError

    def with_changes(self, changes: Mapping[str, Any], is_student: bool = False) -> Self:
        """Returns the same model, whose clones train with these settings in place of its own."""
        changed = copy.copy(self)
        changed.changes = changes
        changed.is_retuned = is_student or bool(changes)
        return changed

    @property
    def calibration_floor(self) -> float | None:
        """The `floor` of a calibration curve that its clones can take. None if they take none."""
        return None

    @property
    def curve_wrapper(self) -> str:
        """The class in which a curve wraps its clones, or "" if they keep their own."""
        return ""

    def calibrated(self, slope: float, offsets: Mapping[str, float], floor: float) -> "Runtime":
        """Returns a model that turns this one's p into softmax(slope × ln(p + floor) + offsets).

        This model may be changed. `offsets` has its classes first, in the order of its outputs, and
        then any that it never met.
        """
        raise NotImplementedError

    def deployable(self, clone: Any) -> Any:
        """Turns the Runtime of a trained clone into the kind of object that this model was."""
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
    def serving_advice(self) -> list[str]:
        """What code that calls this model must change, to call a clone in its place."""
        return []

    @property
    def clones_guess_settings(self) -> bool:
        """Whether it has lost settings of its training, so that its clones take defaults."""
        return False

    def settings(self) -> dict[str, Any]:
        """Returns the settings of its training, by its library's names, where it has them."""
        return {}

    def settings_hash(self) -> str:
        """Hashes how clones are trained, for a model whose source may change unseen."""
        return self.fingerprint

    def save(self, path: Path, example: Array) -> None:
        """Writes a file that `load` reads, and that runs no code. `example` is some inputs."""
        raise NotImplementedError

    # Noting the steps of a clone's training that its settings do not show.

    @property
    def note(self) -> object:
        """The text that `write_note` stored in the model, if any. A file may hold anything."""
        return None

    def write_note(self, text: str) -> None:
        """Stores a text in the model, where its own file will keep it, if there is such a place."""

    def noted_parts(self) -> list[Any]:
        """Returns the models inside this one that have a note."""
        return []

    def learned_hash(self) -> str:
        """Hashes what it has learned. Saving it keeps the hash, and more training does not."""
        return ""

    def without_curve(self) -> Self:
        """Returns the same model, whose clones lack any wrapper that `calibrated` gave it."""
        return self
