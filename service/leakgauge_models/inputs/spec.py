"""What a classifier takes and gives."""

from dataclasses import dataclass
from typing import Protocol

from pydantic import Field

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.settings import Settings
from leakgauge_models.inputs.column_types import ColumnType


class ModelSpec(Settings):
    """One input is an image (channels, height, width) or a row (features,)."""

    shape: tuple[int, ...]
    classes: tuple[str, ...]
    # One value for all inputs, or one for each feature; none where the range is not stated.
    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (1.0,)
    columns: tuple[str, ...] | None = None  # where inputs are cells, which may be text or missing
    # Each column's ColumnType.dtype, or "" where it is not known. Left out of files and hashes.
    dtypes: tuple[str, ...] | None = Field(default=None, exclude=True)

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """Of the columns whose type is known."""
        named = zip(self.columns or (), self.dtypes or (), strict=False)
        return {name: ColumnType(dtype=dtype) for name, dtype in named if dtype}

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


@dataclass(frozen=True)
class Gradients:
    logits: Array  # [rows, classes]
    loss: Array  # [rows]
    gradient: Array  # [rows, *shape]


class Model(Protocol):
    @property
    def spec(self) -> ModelSpec: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def endpoints(self) -> tuple[str, ...]:
        """Which of score, label and gradient it can answer."""

    def logits(self, inputs: Array) -> Array:
        """[rows, *shape] to [rows, classes]."""

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        """The input gradient of the loss or, with `of_confidence`, of −φ."""
