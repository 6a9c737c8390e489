"""The remedies for a network: fewer epochs, weight decay and DP-SGD."""

from typing import Any

from leakgauge.remedies.options import Ladder, Option, rounded
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.training import Recipe
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.privacy import USUAL_DELTA, Privacy, private_settings

_EPOCHS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300)
_PLAIN_SGD = {"optimiser": "sgd", "momentum": 0, "schedule": "cosine", "weight_decay": 0}
_NO_AUGMENTATION = {"flip": False, "shift": 0, "cutout": 0}


def of_recipe(recipe: Recipe, privacy: Privacy | None, records: int) -> list[Ladder]:
    _require_no_weaker(privacy, recipe.epsilon)
    is_adam = recipe.optimiser == "adam"
    ladders = _regularised(recipe.epochs, recipe.weight_decay, recipe.learning_rate, is_adam)
    needed = {k: v for k, v in (_PLAIN_SGD | _NO_AUGMENTATION).items() if getattr(recipe, k) != v}
    return [*ladders, *_private(privacy, records, needed, (1, 0.4))]


def of_module(epochs: int, rate: float, privacy: Privacy | None, records: int) -> list[Ladder]:
    """`epochs` is the most that its references train for."""
    # Nothing is known of its scale, and one that is only fine-tuned takes far smaller steps.
    private = _private(privacy, records, {}, (1, 0.3, 0.1))
    return [*_regularised(epochs, 0.01, rate, True), *private]


def of_function(trainer: FunctionTrainer, privacy: Privacy | None) -> list[Ladder]:
    """Remedies through the parameters of the owner's own training function."""
    own, ladders = trainer.keywords, []
    if isinstance(epochs := own.get("epochs"), int):
        ladders.append([Option({"epochs": each}) for each in _EPOCHS if each < epochs])
    if isinstance(decay := own.get("weight_decay"), int | float):
        # Its optimiser is not known, and SGD takes far less than AdamW.
        decays = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
        ladders.append([Option({"weight_decay": each}) for each in decays if each > decay])
    if privacy and "epsilon" not in own:
        raise LeakgaugeError(
            f"With --epsilon, {trainer.recipe.name} must take `epsilon`, with a default, and train "
            "by DP-SGD to it. To test an ε that it already claims, use `leakgauge audit --epsilon`."
        )
    if privacy and "delta" not in own and privacy.delta != USUAL_DELTA:
        raise LeakgaugeError(
            f"With --delta, {trainer.recipe.name} must take `delta`, with a default."
        )
    if privacy:
        _require_no_weaker(privacy, own["epsilon"])
        ladders.append([Option(privacy.model_dump(include={"epsilon", "delta"} & {*own}))])
    if not any(ladders):
        raise LeakgaugeError(
            f"{trainer.recipe.name} has nothing to vary. Give it parameters named epochs or "
            "weight_decay, with your values as their defaults; or leave out --trainer."
        )
    return ladders


def _require_no_weaker(asked: Privacy | None, own: object) -> None:
    if asked and isinstance(own, int | float) and asked.epsilon > own:
        raise LeakgaugeError(
            f"The model is already trained to ε = {own:g}, and --epsilon {asked.epsilon:g} would "
            "weaken that. Give a lower one, or none to keep it."
        )


def _regularised(epochs: int, decay: float, rate: float, is_adam: bool) -> list[Ladder]:
    fewer = [each for each in _EPOCHS if each < epochs]
    # AdamW's decay acts through the rate.
    of_adam = [rounded(each * 0.003 / rate) for each in (10, 3, 1, 0.3, 0.1)]
    decays = of_adam if is_adam else [0.05, 0.02, 0.01, 0.005, 0.002]
    stronger, middle = [each for each in decays if each > decay], min(epochs, 20)
    return [
        [Option({"epochs": each}) for each in fewer],
        [Option({"weight_decay": each, "epochs": middle}) for each in stronger],
    ]


def _private(
    privacy: Privacy | None, records: int, needed: dict[str, Any], rates: tuple[float, ...]
) -> list[Ladder]:
    """A ladder for each learning rate. At one ε, a shorter training leaks less to these attacks."""
    if privacy is None:
        return []
    usual = privacy.model_dump() | private_settings(privacy.epsilon, records) | needed
    epochs, rate = usual["epochs"], usual["learning_rate"]
    return [
        [
            Option(usual | {"epochs": n * epochs, "learning_rate": rounded(each * rate / n**0.25)})
            for n in (1, 2, 5)
        ]
        for each in rates
    ]
