"""Plain numbers with several axes, such as standardised signals. They reach a model as saved."""

from typing import Any

from leakgauge_models.inputs.base import InputKind
from leakgauge_models.inputs.protocols import InputRecords


class Arrays(InputKind):
    """Records of several axes that are neither scaled nor reordered as images are."""

    name = "plain arrays"
    needs_a_mark = True

    @classmethod
    def claims(cls, shape: tuple[int, ...], columns: tuple[str, ...] | None) -> bool:
        return len(shape) > 1

    def to_arrays(self, data: InputRecords) -> dict[str, Any]:
        return {"x": data.x, "array": True}
