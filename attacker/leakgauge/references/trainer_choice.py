"""What trains references: a built-in recipe, or the owner's own estimator or function."""

from os import PathLike
from pathlib import Path

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.training.recipe import Recipe, resolve_recipe
from leakgauge_models.training.trainers import Trainer

Maker = Recipe | Trainer


def choose_maker(
    arch: str | None,
    preset: str | None,
    recipe: Path | str | None,
    epochs: int | None,
    like: Path | str | None,
    trainer: str | None,
    options: ModelOptions,
) -> Maker:
    if sum(each is not None for each in (arch, recipe, like, trainer)) != 1:
        raise LeakgaugeError("Give one of --arch NAME, --recipe FILE, --like MODEL and --trainer.")
    if like is None and trainer is None:
        return resolve_recipe(arch, recipe, preset, epochs)
    if preset is not None or epochs is not None:
        raise LeakgaugeError("--preset and --epochs go with --arch, not with --like or --trainer.")
    if not isinstance(like, PathLike | str | None):
        raise LeakgaugeError("`like` is a model's file, or module:function. Save the estimator.")
    return Trainer.like(like, options) if like else Trainer.by_function(trainer or "", options)
