"""What an owner may have to say about her model, because it cannot say so itself."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from leakgauge_models.common.labels import label_text
from leakgauge_models.common.settings import AnyCase, Settings

OutputKind = Literal["probabilities", "logits", "labels"]


def _listed(value: Any) -> Any:
    """A flag gives a list as "a,b,c"."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _labels(value: Any) -> Any:
    return value if value is None else [label_text(each) for each in _listed(value)]


_Listed = BeforeValidator(_listed)


class Pixels(Settings):
    """An image reaches the model as (x · pixels − mean) / deviation."""

    pixels: int | None = Field(default=None, ge=1)
    mean: Annotated[tuple[float, ...], _Listed, Field(min_length=1)] = (0.0,)
    deviation: Annotated[
        tuple[Annotated[float, Field(gt=0)], ...], _Listed, Field(min_length=1)
    ] = (1.0,)
    channels_last: bool | None = None


class ModelOptions(Pixels):
    outputs: Annotated[OutputKind, AnyCase] | None = None
    output: str | None = None  # its name, where the model has several
    classes: Annotated[tuple[str, ...] | None, BeforeValidator(_labels)] = None
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...] | None, _Listed] = None
    batch: int | None = Field(default=None, ge=1)  # the most rows that the model takes at once
    trust: Annotated[tuple[str, ...], _Listed] = ()
    allow_pickle: bool = False

    def of_pixels(self) -> Pixels:
        return Pixels(**{name: getattr(self, name) for name in Pixels.model_fields})
