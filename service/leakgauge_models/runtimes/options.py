"""What an owner may have to say about her model, because it cannot say so itself."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from leakgauge_models.common.settings import AnyCase, CommaSeparated, comma_separated
from leakgauge_models.common.spelling import label_text
from leakgauge_models.inputs.layout import Pixels
from leakgauge_models.tasks.class_outputs import OutputKind


def _labels(value: Any) -> Any:
    return value if value is None else [label_text(each) for each in comma_separated(value)]


class ModelOptions(Pixels):
    outputs: Annotated[OutputKind, AnyCase] | None = None
    output: str | None = None  # its name, where the model has several
    classes: Annotated[tuple[str, ...] | None, BeforeValidator(_labels)] = None
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...] | None, CommaSeparated] = None
    batch: int | None = Field(default=None, ge=1)  # the most rows that the model takes at once
    trust: Annotated[tuple[str, ...], CommaSeparated] = ()
    allow_pickle: bool = False

    def of_pixels(self) -> Pixels:
        return Pixels(**{name: getattr(self, name) for name in Pixels.model_fields})
