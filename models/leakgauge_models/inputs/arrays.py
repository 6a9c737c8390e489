"""Plain numbers with several axes, such as standardised signals. They reach a model as saved."""

from typing import TYPE_CHECKING, Any

from leakgauge_models.inputs.base import InputKind

if TYPE_CHECKING:
    from leakgauge_models.data import Dataset


class Arrays(InputKind):
    name = "plain arrays"

    @classmethod
    def claims(cls, shape: tuple[int, ...], columns: tuple[str, ...] | None) -> bool:
        return len(shape) > 1

    def to_arrays(self, data: "Dataset") -> dict[str, Any]:
        return {"x": data.x, "array": True}
