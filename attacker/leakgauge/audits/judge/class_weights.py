"""Keeps weights on classes off a page. They name each class, and show how many records it has."""

from collections.abc import Mapping
from typing import Any

CLASS_WEIGHTS = ("class_weight", "scale_pos_weight")


class _Withheld:
    """Names harden's private file. As an undefined name, it stops any code that has it."""

    def __repr__(self) -> str:
        return "SEE_RETRAINING_JSON"


WITHHELD = _Withheld()


def without_class_weights(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with WITHHELD for each value that holds weights on classes."""
    return {key: WITHHELD if _has_weights(key, value) else value for key, value in settings.items()}


def _has_weights(key: str, value: Any) -> bool:
    if value is None or isinstance(value, str):  # such as "balanced"
        return False
    # A search may have chosen a whole estimator, with weights of its own.
    name = key.rpartition("__")[2]
    return name in CLASS_WEIGHTS or any(f"{setting}=" in repr(value) for setting in CLASS_WEIGHTS)
