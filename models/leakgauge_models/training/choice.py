"""Which trainer a user's flags ask for."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, gather
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training.base import Trainer
from leakgauge_models.training.built_in import RecipeTrainer
from leakgauge_models.training.clone_trainer import CloneTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.recipe import resolve_recipe


@dataclass(frozen=True)
class TrainerChoice:
    arch: str | None = None
    preset: str | None = None
    recipe: Path | str | None = None
    epochs: int | None = None
    like: Any = None
    trainer: str | None = None
    epsilon: float | None = None
    delta: float | None = None

    @property
    def named(self) -> int:
        """How many ways to train were given."""
        return sum(each is not None for each in (self.arch, self.recipe, self.like, self.trainer))

    @property
    def is_tuned(self) -> bool:
        return self.preset is not None or self.epochs is not None

    def fine_tuner(self, base: str, options: ModelOptions, *fitted: Any) -> Trainer:
        """The trainer of a text model's base. `fitted` is the model and its members, if at hand."""
        if self.named or self.preset or self.epsilon is not None:
            raise LeakgaugeError(
                "Of the flags on training, --base goes with --epochs or --trainer."
            )
        from leakgauge_models.training.fine_tuning import FineTuner

        return FineTuner.of(base, options, self.epochs, *fitted)

    def resolve(self, options: ModelOptions, scratch: Path | None = None) -> Trainer:
        """The trainer. With a `scratch` folder, `like` may be a model in memory."""
        if self.named != 1:
            flags = "--arch NAME, --recipe FILE, --like MODEL and --trainer"
            raise LeakgaugeError(f"Give one of {flags}.")
        if self.like is None and self.trainer is None:
            return RecipeTrainer(gather(resolve_recipe, vars(self)))
        if self.epsilon is not None or self.delta is not None:
            raise LeakgaugeError("--epsilon goes with --arch or --recipe, not --like or --trainer.")
        if self.is_tuned:
            raise LeakgaugeError(
                "--preset and --epochs go with --arch, not with --like or --trainer."
            )
        # These are of the model under audit, and not of its likeness.
        options = options.model_copy(update=dict.fromkeys(["weights", "base", "preprocess"]))
        if not isinstance(self.like, PathLike | str | None):
            if scratch is not None:
                return CloneTrainer.of_object(self.like, scratch, options)
            raise LeakgaugeError(
                "`like` is a model's file, or module:function. Save the estimator."
            )
        if self.like:
            return CloneTrainer.of(str(self.like), options)
        return FunctionTrainer.of(self.trainer or "", options)
