"""The chosen settings, as the owner would put them in her training code."""

import json
from collections.abc import Mapping
from typing import Any

from leakgauge_models.runtimes.boosters.base import ROUNDS, BoosterRuntime
from leakgauge_models.runtimes.estimators import clones
from leakgauge_models.runtimes.estimators.learners import has_search
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer
from leakgauge_models.training.external import FunctionTrainer


def code_for(trainer: Trainer, settings: Mapping[str, Any]) -> tuple[str, str]:
    """What to say of the settings, and their code."""
    if isinstance(trainer, RecipeTrainer):
        recipe = trainer.recipe.model_dump(exclude={"format"})
        said = "Save this as recipe.json, for leakgauge-service train --recipe."
        return said, json.dumps(recipe, indent=2)
    if isinstance(trainer, FunctionTrainer):
        function = trainer.recipe.name.rpartition(":")[2]
        return "Call your function so.", f"model = {function}(x, y, {_keywords(settings)})"
    if not isinstance(trainer, CloneTrainer):
        return _of_module(trainer)
    if isinstance(runtime := trainer.load(), BoosterRuntime):
        own, rounds = {k: v for k, v in settings.items() if k != ROUNDS}, runtime.training()[1]
        said = "Add these to your parameters, and train for these rounds without early stopping."
        return said, f"params.update({_keywords(own)})\n{ROUNDS} = {rounds}  # or n_estimators"
    estimator = runtime.estimator  # type: ignore[attr-defined]
    said = "Set these before fit."
    if has_search(estimator):
        said += " They are for the estimator that your search chose, in place of the search."
    if clones.keeps_calibration(estimator):
        said += " They are for the model beneath your calibration, which the new one lacks."
    return said, f"model.set_params({_keywords(settings)})"


def _of_module(trainer: Any) -> tuple[str, str]:
    said = (
        "Your own recipe is not known, so this is the whole of the one that was used, with "
        f"{trainer.origin or 'random weights'} as its start and no augmentation."
    )
    rate, privacy = trainer.learning_rate, trainer.privacy
    lines = [
        f"epochs = {trainer.epochs}",
        f"loader = DataLoader(records, batch_size={trainer.batch_size}, shuffle=True)",
    ]
    if privacy is None:
        decay = f"weight_decay={trainer.weight_decay}"
        lines.append(f"optimizer = torch.optim.AdamW(model.parameters(), lr={rate}, {decay})")
    else:
        lines += [
            f"optimizer = torch.optim.SGD(model.parameters(), lr={rate})",
            "model, optimizer, loader = opacus.PrivacyEngine().make_private_with_epsilon(",
            "    module=model, optimizer=optimizer, data_loader=loader, epochs=epochs,",
            f"    target_epsilon={privacy.epsilon}, target_delta={privacy.delta}, "
            f"max_grad_norm={privacy.max_grad_norm},",
            ")",
        ]
    lines += [
        "# Step it after every batch.",
        "scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))",
    ]
    return said, "\n".join(lines)


def _keywords(settings: Mapping[str, Any]) -> str:
    if all(map(str.isidentifier, settings)):
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())
    return f"**{dict(settings)!r}"
