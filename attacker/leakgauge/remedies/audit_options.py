"""The options of the two audits that `harden` makes, from those that it was given."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from leakgauge.audits.options import AuditOptions, GateLimits, ModelChoice
from leakgauge.remedies.folder import AFTER, BEFORE
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.pickles import PickleFormat
from leakgauge_models.runtimes.saving import is_weights
from leakgauge_models.training import Trainer, TrainerChoice
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer

# The written model says these itself, or is called otherwise than the one that was given.
_OPTIONS_OF_THE_OLD = frozenset({"weights", "rounds", "request", "response", "rows", "timeout"})


def for_old_model(options: AuditOptions) -> AuditOptions:
    """Leaves out the release gate and the test of ε, which are for the new model alone."""
    return replace(options, out=options.out / BEFORE, gate=GateLimits(), canaries=0)


def for_new_model(options: AuditOptions, written: Path, trainer: Trainer) -> AuditOptions:
    """Puts the written model in place of the old one. Its references come from `trainer`."""
    return replace(
        options,
        out=options.out / AFTER,
        model=_written_model(options, written, trainer),
        training=TrainerChoice(),
    )


def copied_model(options: AuditOptions) -> Any:
    """Gives the model that the new one is a copy of, as the owner gave it."""
    like = options.training.like
    return options.model.model if like is None else like


def _written_model(options: AuditOptions, written: Path, trainer: Trainer) -> ModelChoice:
    old = options.model.options
    model: Any = written
    stated: dict[str, Any] = {}
    if isinstance(trainer, ExternalTrainer):
        left_out = set(_OPTIONS_OF_THE_OLD)
        if isinstance(trainer, FunctionTrainer):
            left_out |= {"output", "outputs"}
        stated = trainer.options.model_dump(exclude_defaults=True, exclude=left_out)
        if old.base is not None:
            stated["base"] = old.base
        if written.suffix in PickleFormat.suffixes:
            stated["allow_pickle"] = True
        if is_weights(written):
            model = copied_model(options)
            stated["weights"] = str(written)
    if old.task is not None:
        stated["task"] = old.task
    return replace(
        options.model, model=model, predictions=None, options=ModelOptions.checked(stated)
    )
