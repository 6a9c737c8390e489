"""Trains the chosen option on the members, and saves it as the owner's model is saved."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any

from leakgauge.audits.read.records import Records
from leakgauge_models.common import rng_for
from leakgauge_models.runtimes.pickles import PickleFormat
from leakgauge_models.runtimes.saving import MODEL_STEM, is_weights, save_like
from leakgauge_models.training import RecipeTrainer, Trainer
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer


def write_model(trainer: Trainer, records: Records, like: Any, seed: int, folder: Path) -> None:
    """`like` is the MODEL that the trainer copies, as it was given."""
    candidates, member = records.candidates, records.member
    if isinstance(trainer, RecipeTrainer):
        from leakgauge_models.training.target_folders import write_target

        write_target(candidates, member, trainer.recipe, seed, folder / MODEL_STEM, False)
        return
    assert isinstance(trainer, ExternalTrainer)
    own = int(rng_for(seed, "harden").integers(2**31))
    # A function may add noise of its own, though it does not take `epsilon`.
    if trainer.privacy or isinstance(trainer, FunctionTrainer):
        trainer, own = replace(trainer, is_secret=True), secrets.randbits(31)
    model = trainer.train_model(candidates, candidates.take(member), own).own
    if isinstance(trainer, FunctionTrainer):
        made = model.runtime.deployable(model.runtime)
        save_like(made, model, None, None, folder)
    else:
        source = str(like) if isinstance(like, Path | str) else None
        made = trainer.load().deployable(model.runtime)
        save_like(made, model, source, trainer.options.weights, folder)


def arguments_for(written: Path, trainer: Trainer, like: Any) -> dict[str, Any]:
    """The arguments of `audit` that open the written model."""
    if not isinstance(trainer, ExternalTrainer):
        return {"model": written, "model_options": None, "weights": None, "base": None}
    # The written model says these itself, or is called otherwise than the one that was given.
    others = {"weights", "rounds", "request", "response", "rows", "timeout"}
    others |= {"output", "outputs"} if isinstance(trainer, FunctionTrainer) else set()
    options = trainer.options.model_dump(exclude_defaults=True, exclude=others)
    options |= {"allow_pickle": True} if written.suffix in PickleFormat.suffixes else {}
    if is_weights(written):
        return {"model": like, "model_options": options, "weights": written}
    return {"model": written, "model_options": options, "weights": None}
