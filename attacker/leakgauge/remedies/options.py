"""A remedy to try, and the ladders that remedies come in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leakgauge.audits.judge.class_weights import CLASS_WEIGHTS
from leakgauge_models.training import Trainer
from leakgauge_models.training.distillation import Distillation

_OF_DP_SGD = ("epsilon", "epochs", "learning_rate")  # which its options differ in


@dataclass(frozen=True, eq=False)
class Option:
    """One remedy: a way to train the model."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # that differ from the model's own
    # A word for its weights on classes. Their values would show how few records a class has.
    weighting: str = ""
    distillation: Distillation | None = None

    def applied_to(self, trainer: Trainer) -> Trainer:
        """Gives the trainer of this option's models, from that of the owner's."""
        trainer = trainer.with_settings(self.settings)
        return trainer.distilled(self.distillation) if self.distillation else trainer

    @property
    def name(self) -> str:
        shown = {key.rpartition("__")[2]: value for key, value in self.settings.items()}
        if "epsilon" in shown:
            parts = [_short(name, shown[name]) for name in _OF_DP_SGD if name in shown]
            return f"DP-SGD, {', '.join(parts)}"
        parts = [
            f"{self.weighting} {name}".strip() if name in CLASS_WEIGHTS else _short(name, value)
            for name, value in shown.items()
        ]
        if self.distillation:
            parts.insert(0, str(self.distillation))
        return ", ".join(parts) or "unchanged"


# One kind of remedy, from its strongest option to its mildest.
Ladder = list[Option]


def _short(name: str, value: Any) -> str:
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def rounded(value: float) -> float:
    """Rounds to two significant digits, as a person would choose a setting."""
    return float(f"{value:.2g}")
