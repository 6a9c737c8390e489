"""How a model is trained, apart from its seed and its training set."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_serializer, model_validator

from leakgauge_models.common import LeakgaugeError, choose
from leakgauge_models.common.settings import AnyCase, Manifest
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.privacy import (
    USUAL_DELTA,
    USUAL_NORM,
    Epsilon,
    Privacy,
    private_settings,
)


class Recipe(Manifest):
    """The settings for training a built-in network. Stored work is filed under a hash of them."""

    arch: Annotated[str, AnyCase]
    epochs: int = Field(ge=1, le=10_000)
    batch_size: int = Field(default=128, ge=2)
    optimiser: Annotated[Literal["adam", "sgd"], AnyCase] = "adam"
    learning_rate: float = Field(default=0.003, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    schedule: Annotated[Literal["one-cycle", "cosine", "constant"], AnyCase] = "one-cycle"
    weight_decay: float = Field(default=0.0, ge=0)
    flip: bool = False
    shift: int = Field(default=0, ge=0, le=64)
    cutout: int = Field(default=0, ge=0)
    # With `epsilon`, training is by DP-SGD.
    epsilon: Epsilon | None = None
    delta: float = Field(default=USUAL_DELTA, gt=0, lt=1)
    max_grad_norm: float = Field(default=USUAL_NORM, gt=0)
    # With `distillation`, the settings above train the teachers and then the student.
    distillation: Distillation | None = None
    curve: Curve | None = None  # which is folded into the last layer after training

    @model_validator(mode="after")
    def _private_or_not(self) -> Self:
        if self.epsilon is None and (self.delta, self.max_grad_norm) != (USUAL_DELTA, USUAL_NORM):
            raise ValueError("delta and max_grad_norm are for DP-SGD, so they need epsilon")
        if self.epsilon is not None and (self.distillation or self.curve):
            raise ValueError("DP-SGD's guarantee would not cover a distillation or a curve")
        return self

    @field_validator("distillation")
    @classmethod
    def _by_clones(cls, distillation: Distillation | None) -> Distillation | None:
        if distillation and distillation.teachers != "clones":
            raise ValueError("its teachers must be clones")
        return distillation

    @field_validator("curve")
    @classmethod
    def _linear(cls, curve: Curve | None) -> Curve | None:
        if curve and curve.floor:
            raise ValueError("its floor must be 0, since it is folded into a linear layer")
        return curve

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: Any) -> Any:
        """Leaves out the keys of what is off. Stored work is filed under a hash of this."""
        values = dump(self)  # first, since pydantic 2.7 tries this on a union's other members
        unused = [key for key in ("distillation", "curve") if getattr(self, key) is None]
        if self.epsilon is None:
            unused += Privacy.model_fields
        return {key: value for key, value in values.items() if key not in unused}

    @property
    def privacy(self) -> Privacy | None:
        if self.epsilon is None:
            return None
        return Privacy(epsilon=self.epsilon, delta=self.delta, max_grad_norm=self.max_grad_norm)

    @property
    def student_epochs(self) -> int:
        """The epochs of the network itself. A distilled one has fewer, over more records."""
        return student_epochs(self.epochs, self.distillation)

    @property
    def total_epochs(self) -> int:
        """The epochs of the network and of any teachers."""
        teachers = self.distillation.folds if self.distillation else 0
        return teachers * self.epochs + self.student_epochs

    def without(self, *keys: Literal["distillation", "curve"]) -> Self:
        return self.model_copy(update=dict.fromkeys(keys))

    @field_validator("arch")
    @classmethod
    def _known(cls, arch: str) -> str:
        if arch not in _STANDARD:
            raise ValueError(f"choose from {', '.join(_STANDARD)}")
        return arch

    def matches(self, stored: object) -> bool:
        """Whether models that were stored under that recipe are this one's."""
        return self == stored

    def may_match(self, stored: object) -> bool:
        """Is the same as `matches`, since a Recipe is always recorded in full."""
        return self == stored

    def load_model(self, file: Path, candidates: object) -> Any:
        from leakgauge_models.networks.network import Network

        return Network.load(file)


def student_epochs(epochs: int, distillation: Distillation | None) -> int:
    """Gives the epochs over new records that take as many steps as `epochs` over the members."""
    return math.ceil(epochs / distillation.copies) if distillation else epochs


def passes_over_members(epochs: int, distillation: Distillation | None) -> int:
    """Gives the work of training a network and any teachers, in epochs over all the members."""
    if distillation is None:
        return epochs
    of_teachers = (distillation.folds - 1) * epochs
    return of_teachers + distillation.copies * student_epochs(epochs, distillation)


_DEEP: dict[str, Any] = {
    "epochs": 100,
    "optimiser": "sgd",
    "learning_rate": 0.1,
    "schedule": "cosine",
    "weight_decay": 5e-4,
    "flip": True,
    "shift": 4,
}
_STANDARD: dict[str, dict[str, Any]] = {
    "mlp": {"epochs": 60},
    "cnn": {"epochs": 20, "optimiser": "sgd", "learning_rate": 0.1, "weight_decay": 5e-3},
    "resnet18": _DEEP,
    "resnet50": _DEEP,
    "vgg16": {**_DEEP, "learning_rate": 0.05},
    "vgg19": {**_DEEP, "learning_rate": 0.05},
    "wrn28-2": _DEEP,
    "resnext29": _DEEP,
    "densenet121": _DEEP,
}
_WELL_GENERALISED: dict[str, dict[str, Any]] = {
    **{arch: {**base, "weight_decay": 5e-3, "cutout": 16} for arch, base in _STANDARD.items()},
    "mlp": {**_STANDARD["mlp"], "weight_decay": 0.1, "flip": True, "shift": 1},
    "cnn": {**_STANDARD["cnn"], "weight_decay": 2e-3, "flip": True, "shift": 4, "cutout": 8},
}
PRESETS = {"standard": _STANDARD, "well-generalised": _WELL_GENERALISED}


def resolve_recipe(
    arch: str | None = None,
    recipe: Path | str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
) -> Recipe:
    """Returns the recipe that is meant by --arch, --preset, --recipe, --epochs and --epsilon."""
    privacy = Privacy.of(epsilon, None)
    changes = {"epochs": epochs, "epsilon": epsilon, "delta": delta}
    if recipe is not None and arch is None and preset is None:
        return Recipe.read(Path(recipe)).changed(**changes)
    if arch is None or recipe is not None:
        raise LeakgaugeError("Give either --arch NAME (and perhaps --preset), or --recipe FILE.")
    values = choose("architecture", arch, choose("preset", preset or "standard", PRESETS))
    if privacy and not preset:
        values = {"optimiser": "sgd", "momentum": 0, "schedule": "cosine"}
        values |= private_settings(privacy.epsilon)
    return Recipe(arch=arch, **values).changed(**changes)
