"""Input kinds: all that depends on whether a record is an image, a table's row or an array."""

from leakgauge_models.inputs.base import InputKind
from leakgauge_models.inputs.spec import INPUT_KINDS, ModelSpec

__all__ = ["INPUT_KINDS", "InputKind", "ModelSpec"]
