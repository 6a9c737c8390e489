"""A remedy to try, and the ladders that remedies come in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leakgauge.audits.judge.class_weights import CLASS_WEIGHTS
from leakgauge_models.tasks.calibration import Curve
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
    curve: Curve | None = None  # the search fits this, and no ladder has one

    def applied_to(self, trainer: Trainer) -> Trainer:
        """Gives the trainer of this option's models, from that of the owner's."""
        trainer = trainer.with_settings(self.settings)
        if self.distillation:
            trainer = trainer.distilled(self.distillation)
        return trainer.calibrated(self.curve) if self.curve else trainer

    def trains_like(self, other: "Option") -> bool:
        """Whether the two give the same model, apart from its calibration."""
        return vars(self) | {"curve": None} == vars(other) | {"curve": None}

    @property
    def is_private(self) -> bool:
        """Whether it is one of those that --epsilon asked for."""
        return "epsilon" in self.settings

    @property
    def keeps_rare_values(self) -> bool:
        """Whether its model is still trained on categories and words that few members have."""
        return not (self.is_private or (self.distillation and self.distillation.pooled))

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
        if self.curve:
            parts.append("calibrated")
        return ", ".join(parts) or "unchanged"


UNCHANGED = Option()

# One kind of remedy, from its strongest option to its mildest.
Ladder = list[Option]


def _short(name: str, value: Any) -> str:
    return f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def rounded(value: float) -> float:
    """Rounds to two significant digits, as a person would choose a setting."""
    return float(f"{value:.2g}")
