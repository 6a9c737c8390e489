"""The remedies for a network: fewer epochs, weight decay, distillation and DP-SGD."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from leakgauge.remedies.options import Ladder, Option, rounded
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.training import Recipe
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.privacy import USUAL_DELTA, Privacy, private_settings

if TYPE_CHECKING:  # which would import torch
    from leakgauge_models.training.own_modules import ModuleTrainer

_EPOCHS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300)
_PLAIN_SGD = {"optimiser": "sgd", "momentum": 0, "schedule": "cosine", "weight_decay": 0}
_NO_AUGMENTATION = {"flip": False, "shift": 0, "cutout": 0}
# Its teachers and student together take five times as long as a plain model of the same epochs.
_DISTILLATION = Distillation(folds=5, copies=2)
_SHARES_OF_EPOCHS = (0.3, 0.45, 0.6)
# A module's references mostly reach its training loss long before their last epoch.
_SHARES_OF_MOST_EPOCHS = (0.1, 0.2, 0.4)
_SMALLEST_TO_SHIFT = 16  # pixels a side


def of_recipe(recipe: Recipe, privacy: Privacy | None, members: Dataset) -> list[Ladder]:
    """The remedies for a built-in network."""
    _require_no_weaker(privacy, recipe.epsilon)
    is_adam = recipe.optimiser == "adam"
    ladders = _regularised(recipe.epochs, recipe.weight_decay, recipe.learning_rate, is_adam)
    if privacy is None and recipe.privacy is None:
        settings = {} if recipe.shift else _shift(members)
        if settings:
            ladders.append(_fewer_epochs(recipe.epochs, settings))
        if is_adam:  # which makes up for the fewer epochs
            settings = settings | {"learning_rate": rounded(2 * recipe.learning_rate)}
        ladders.append(_distillations(recipe.epochs, _SHARES_OF_EPOCHS, settings, members))
    needed = {
        name: value
        for name, value in (_PLAIN_SGD | _NO_AUGMENTATION).items()
        if getattr(recipe, name) != value
    }
    return [*ladders, *_private(privacy, len(members), needed, (1, 0.4))]


def of_module(trainer: "ModuleTrainer", privacy: Privacy | None, members: Dataset) -> list[Ladder]:
    """The remedies for a torch module."""
    ladders = _regularised(trainer.epochs, 0.01, trainer.learning_rate, is_adam=True)
    if privacy is None:
        shares = _SHARES_OF_EPOCHS if trainer.goal is None else _SHARES_OF_MOST_EPOCHS
        ladders.append(_distillations(trainer.epochs, shares, _shift(members), members))
    # Nothing is known of its scale, and one that is only fine-tuned takes far smaller steps.
    return [*ladders, *_private(privacy, len(members), {}, (1, 0.3, 0.1))]


def of_function(trainer: FunctionTrainer, privacy: Privacy | None) -> list[Ladder]:
    """Remedies through the parameters of the owner's own training function."""
    defaults = trainer.keywords
    epochs = defaults.get("epochs")
    decay = defaults.get("weight_decay")
    ladders = []
    if isinstance(epochs, int):
        ladders.append(_fewer_epochs(epochs))
    if isinstance(decay, int | float):
        # Its optimiser is not known, and SGD takes far less than AdamW.
        decays = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
        ladders.append([Option({"weight_decay": value}) for value in decays if value > decay])
    if privacy and "epsilon" not in defaults:
        raise LeakgaugeError(
            f"With --epsilon, {trainer.recipe.name} must take `epsilon`, with a default, and train "
            "by DP-SGD to it. To test an ε that it already claims, use `leakgauge audit --epsilon`."
        )
    if privacy and "delta" not in defaults and privacy.delta != USUAL_DELTA:
        raise LeakgaugeError(
            f"With --delta, {trainer.recipe.name} must take `delta`, with a default."
        )
    if privacy:
        _require_no_weaker(privacy, defaults["epsilon"])
        ladders.append([Option(privacy.model_dump(include={"epsilon", "delta"} & set(defaults)))])
    if not any(ladders):
        raise LeakgaugeError(
            f"{trainer.recipe.name} has nothing to vary. Give it parameters named epochs or "
            "weight_decay, with your values as their defaults; or leave out --trainer."
        )
    return ladders


def _require_no_weaker(asked: Privacy | None, current: object) -> None:
    if asked and isinstance(current, int | float) and asked.epsilon > current:
        raise LeakgaugeError(
            f"The model is already trained to ε = {current:g}, and --epsilon {asked.epsilon:g} "
            "would weaken that. Give a lower one, or none to keep it."
        )


def _shift(members: Dataset) -> dict[str, Any]:
    """Has images moved by a pixel in training, so that a network learns less of any one of them."""
    can_shift = members.kind.views > 1 and min(members.x.shape[2:]) >= _SMALLEST_TO_SHIFT
    return {"shift": 1} if can_shift else {}


def _fewer_epochs(epochs: int, settings: Mapping[str, Any] = {}) -> Ladder:
    return [Option({"epochs": count, **settings}) for count in _EPOCHS if count < epochs]


def _distillations(
    epochs: int, shares: tuple[float, ...], settings: Mapping[str, Any], members: Dataset
) -> Ladder:
    """Distillation for these shares of the epochs. The shorter it is, the less it leaks."""
    if not members.kind.makes_new_records(members):
        return []
    counts = sorted({max(1, round(share * epochs)) for share in shares})
    return [Option({"epochs": count, **settings}, distillation=_DISTILLATION) for count in counts]


def _regularised(epochs: int, decay: float, rate: float, is_adam: bool) -> list[Ladder]:
    """A ladder of fewer epochs, and one of more weight decay."""
    decays = [0.05, 0.02, 0.01, 0.005, 0.002]
    if is_adam:  # AdamW's decay acts through the rate
        decays = [rounded(factor * 0.003 / rate) for factor in (10, 3, 1, 0.3, 0.1)]
    more_decay = [
        Option({"weight_decay": value, "epochs": min(epochs, 20)})
        for value in decays
        if value > decay
    ]
    return [_fewer_epochs(epochs), more_decay]


def _private(
    privacy: Privacy | None, records: int, needed: dict[str, Any], rate_factors: tuple[float, ...]
) -> list[Ladder]:
    """A ladder for each learning rate. At one ε, a shorter training leaks less to these attacks."""
    if privacy is None:
        return []
    usual = privacy.model_dump() | private_settings(privacy.epsilon, records) | needed

    def option(rate_factor: float, times_as_long: int) -> Option:
        rate = rounded(rate_factor * usual["learning_rate"] / times_as_long**0.25)
        return Option(usual | {"epochs": times_as_long * usual["epochs"], "learning_rate": rate})

    return [[option(factor, times) for times in (1, 2, 5)] for factor in rate_factors]
