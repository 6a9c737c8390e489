"""A remedy to try, and the ladders that remedies come in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leakgauge.audits.judge.class_weights import CLASS_WEIGHTS

_OF_DP_SGD = ("epsilon", "epochs", "learning_rate")  # which its options differ in


@dataclass(frozen=True, eq=False)
class Option:
    settings: Mapping[str, Any] = field(default_factory=dict)  # that differ from the model's own
    # A word for its weights on classes. Their values would show how few records a class has.
    weighting: str = ""

    @property
    def name(self) -> str:
        shown = {key.rpartition("__")[2]: value for key, value in self.settings.items()}
        if "epsilon" in shown:
            return f"DP-SGD, {', '.join(_short(k, shown[k]) for k in _OF_DP_SGD if k in shown)}"
        parts = [
            f"{self.weighting} {name}".strip() if name in CLASS_WEIGHTS else _short(name, value)
            for name, value in shown.items()
        ]
        return ", ".join(parts) or "unchanged"


# One kind of remedy, from its strongest option to its mildest.
Ladder = list[Option]


def _short(name: str, value: Any) -> str:
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def rounded(value: float) -> float:
    return float(f"{value:.2g}")
