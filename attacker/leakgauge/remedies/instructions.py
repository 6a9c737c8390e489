"""The chosen settings, as the owner would put them in her training code."""

import json
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from leakgauge.remedies import clone_settings
from leakgauge_models.runtimes.boosters.base import ROUNDS
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.runtimes.boosters.lightgbm_models import LightGBMRuntime
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.catboost_parts.settings import is_catboost
from leakgauge_models.runtimes.estimators.calibrating import last_of
from leakgauge_models.runtimes.estimators.clones import without_early_stopping
from leakgauge_models.runtimes.estimators.fitted_parts import has_fitted_parts, keeps_calibration
from leakgauge_models.runtimes.estimators.learners import has_search, settled
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer

_WIDTH = 92
_NO_WEIGHTS = "Train without weights on records, as the new model was."
_NO_SYNONYMS = (
    "CatBoost refuses two names for one setting, so remove any other, such as n_estimators."
)
_NO_STOPPING = "# Then fit without eval_set or a callback for early stopping."
# Pasted where settings would go, it stops the training. That would give a model that leaks more.
_ONLY_BY_SCRIPT = 'raise RuntimeError("Settings alone do not give this model. Use retrain.py.")'

# Gives the settings as they are to be printed.
Shown = Callable[[Mapping[str, Any]], dict[str, Any]]


class Instructions(NamedTuple):
    caption: str
    code: str
    # All in which the new model's training differs from the owner's. None if it differs in more.
    settings: dict[str, Any] | None


def needs_script(trainer: Trainer) -> bool:
    """Whether its remedy has steps that no settings of the owner's own training would give."""
    return bool(trainer.distillation or trainer.curve) or isinstance(trainer, PrivateEbmTrainer)


def code_for(trainer: Trainer, chosen: Mapping[str, Any], shown: Shown = dict) -> Instructions:
    """How to train the model that `trainer` does, which has the `chosen` settings."""
    if needs_script(trainer):
        return Instructions("", _ONLY_BY_SCRIPT, None)
    if isinstance(trainer, RecipeTrainer):
        recipe = trainer.recipe.model_dump(exclude={"format"})
        caption = "Save this as recipe.json, for leakgauge-service train --recipe."
        return Instructions(caption, json.dumps(recipe, indent=2), dict(chosen))
    if isinstance(trainer, FunctionTrainer):
        function = trainer.recipe.name.rpartition(":")[2]
        code = _call(f"model = {function}", chosen, "x", "y")
        return Instructions("Call your function like this.", code, dict(chosen))
    if not isinstance(trainer, CloneTrainer):
        return _of_module(trainer, chosen)
    runtime: Any = trainer.load()
    if isinstance(runtime, XGBoostRuntime):
        return _of_xgboost(runtime, shown)
    if isinstance(runtime, LightGBMRuntime):
        return _of_lightgbm(runtime, shown)
    if isinstance(runtime, CatBoostRuntime):
        return _of_catboost(runtime, shown)
    return _of_estimator(runtime.estimator, chosen, shown)


def _of_xgboost(runtime: XGBoostRuntime, shown: Shown) -> Instructions:
    settings = shown(clone_settings.of_xgboost(runtime))
    if clone_settings.is_xgboost_estimator(runtime):
        code = _call("model.set_params", settings)
        return Instructions(f"Set these before fit. {_NO_WEIGHTS}", code, settings)
    params = {key: value for key, value in settings.items() if key != ROUNDS}
    lines = [
        _call("params.update", params),
        f"model = xgboost.train(params, train_set, {ROUNDS}={settings[ROUNDS]})",
    ]
    caption = f"Put this in place of your call of xgboost.train. {_NO_WEIGHTS}"
    return Instructions(caption, "\n".join(lines), settings)


def _of_lightgbm(runtime: LightGBMRuntime, shown: Shown) -> Instructions:
    settings = shown(clone_settings.of_lightgbm(runtime))
    caption = (
        "Put this in place of your call of lightgbm.train. With one of its scikit-learn "
        "estimators, give the same settings to set_params, and fit without early stopping or "
        f"class_weight. {_NO_WEIGHTS}"
    )
    code = f"{_call('params.update', settings)}\nmodel = lightgbm.train(params, train_set)"
    return Instructions(caption, code, settings)


def _of_catboost(runtime: CatBoostRuntime, shown: Shown) -> Instructions:
    settings = shown(clone_settings.of_catboost(runtime))
    caption = (
        "Set these before fit, or put them in the parameters of catboost.train. "
        f"{_NO_SYNONYMS} {_NO_WEIGHTS}"
    )
    return Instructions(caption, f"{_call('model.set_params', settings)}\n{_NO_STOPPING}", settings)


def _of_estimator(estimator: Any, chosen: Mapping[str, Any], shown: Shown) -> Instructions:
    settings = shown(clone_settings.of_estimator(estimator, chosen))
    sentences = ["Set these before fit."]
    lines = []
    if has_search(estimator):
        sentences.append("They include what your search chose, and take the place of the search.")
        lines.append(_without_search(estimator))
    if keeps_calibration(estimator):
        sentences.append(
            "They are for the model beneath your calibration, which the new one lacks."
        )
    elif has_fitted_parts(estimator):
        sentences.append("Fit its frozen or prefit parts on the same records too.")
    if is_catboost(last_of(settled(estimator))):
        sentences.append(_NO_SYNONYMS)
    lines.append(_call("model.set_params", settings))
    if without_early_stopping(settled(estimator)):
        lines.append(_NO_STOPPING)
    return Instructions(" ".join([*sentences, _NO_WEIGHTS]), "\n".join(lines), settings)


def _without_search(model: Any, name: str = "model") -> str:
    """A line that puts the estimator inside a search in the search's place."""
    if hasattr(model, "best_estimator_"):
        return f"{name} = {name}.estimator"
    step, last = model.steps[-1]
    if hasattr(last, "best_estimator_"):
        return f"{name}.steps[-1] = ({step!r}, {name}[-1].estimator)"
    return _without_search(last, f"{name}[-1]")


def _of_module(trainer: Any, chosen: Mapping[str, Any]) -> Instructions:
    caption = (
        "Your own recipe is not known, so this is the whole recipe that was used. It starts from "
        f"{trainer.origin or 'random weights'}, and has no augmentation."
    )
    rate = trainer.learning_rate
    privacy = trainer.privacy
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
            "# The guarantee needs noise that nobody can repeat, so set no seed. Opacus's own",
            "# generator is not a cryptographic one, unless you give it secure_mode=True.",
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
    settings = {
        "optimiser": "sgd" if privacy else "adamw",
        "schedule": "cosine",
        "epochs": trainer.epochs,
        "batch_size": trainer.batch_size,
        "learning_rate": rate,
        "weight_decay": 0 if privacy else trainer.weight_decay,
    }
    return Instructions(caption, "\n".join(lines), settings | dict(chosen))


def _call(function: str, settings: Mapping[str, Any], *positional: str) -> str:
    """A call with the settings as keywords, on one line if that is short enough."""
    arguments = [f"{name}={value!r}" for name, value in settings.items()]
    if not all(map(str.isidentifier, settings)):
        arguments = [f"**{dict(settings)!r}"]
    arguments = [*positional, *arguments]
    line = f"{function}({', '.join(arguments)})"
    if len(line) <= _WIDTH:
        return line
    listed = textwrap.indent("".join(f"{argument},\n" for argument in arguments), "    ")
    return f"{function}(\n{listed})"
