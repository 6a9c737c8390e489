"""The options that apply to a model of any format."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from leakgauge_models.common import label_text
from leakgauge_models.common.settings import AnyCase, CommaSeparated, comma_separated
from leakgauge_models.inputs.layout import Pixels
from leakgauge_models.tasks import TASKS, OutputKind, Task, task_named


def _known_task(name: str) -> str:
    names = sorted({task.name for task in TASKS})
    if name not in names:
        *others, last = map(repr, names)
        raise ValueError(f"Input should be {', '.join(others)} or {last}")
    return name


TaskName = Annotated[str, AfterValidator(_known_task)]


def _as_labels(value: Any) -> Any:
    if value is None:
        return None
    return [label_text(label) for label in comma_separated(value)]


class GeneralOptions(Pixels):
    """What a user may say of any model. Each family of formats adds its own in a subclass."""

    task: Annotated[TaskName, AnyCase] | None = None
    outputs: Annotated[OutputKind, AnyCase] | None = None  # probabilities, logits or labels
    output: str | None = None  # the name of the one to read, where the model has several
    classes: Annotated[tuple[str, ...] | None, BeforeValidator(_as_labels)] = None
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...] | None, CommaSeparated] = None
    batch: int | None = Field(default=None, ge=1)  # the most rows that the model takes at once
    array: bool | None = None  # it takes plain numbers, though in the shape of images
    base: str | None = None  # the pretrained model that it was fine-tuned from
    # What an audit's references train of that base: all its weights, or only a new head.
    tune: Annotated[Literal["all", "head"], AnyCase] | None = None

    @property
    def stated_task(self) -> type[Task] | None:
        """The task that the user named, if any."""
        return None if self.task is None else task_named(self.task)

    def pixel_settings(self) -> Pixels:
        """Returns only those options that say how an image reaches the model."""
        return Pixels(**{name: getattr(self, name) for name in Pixels.model_fields})
