"""A remedy to try, and the ladders that remedies come in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_OF_DP_SGD = ("epsilon", "epochs", "learning_rate")  # which its options differ in


@dataclass(frozen=True, eq=False)
class Option:
    settings: Mapping[str, Any] = field(default_factory=dict)  # that differ from the model's own

    @property
    def name(self) -> str:
        shown = {key.rpartition("__")[2]: value for key, value in self.settings.items()}
        if "epsilon" in shown:
            return f"DP-SGD, {', '.join(_short(k, shown[k]) for k in _OF_DP_SGD if k in shown)}"
        return ", ".join(_short(*each) for each in shown.items()) or "unchanged"


# One kind of remedy, from its strongest option to its mildest.
Ladder = list[Option]


def _short(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{name} of up to {max(value.values()) / min(value.values()):.2g} to 1"
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def rounded(value: float) -> float:
    return float(f"{value:.2g}")
