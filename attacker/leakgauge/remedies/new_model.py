"""Trains the chosen option on the members, and saves it as the owner's model is saved."""

from pathlib import Path
from typing import Any

from leakgauge.audits.read.records import Records
from leakgauge_models.common import rng_for
from leakgauge_models.runtimes.saving import MODEL_STEM, save_like
from leakgauge_models.training import RecipeTrainer, Trainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.releasing import train_to_release


def write_model(trainer: Trainer, records: Records, like: Any, seed: int, folder: Path) -> None:
    """Trains the model and saves it in the folder. `like` is the MODEL that it copies."""
    candidates, member = records.candidates, records.deployed_member
    if isinstance(trainer, RecipeTrainer):
        from leakgauge_models.training.target_folders import write_target

        write_target(candidates, member, trainer.recipe, seed, folder / MODEL_STEM, False)
        return
    assert isinstance(trainer, ExternalTrainer)
    training_seed = int(rng_for(seed, "harden").integers(2**31))
    deployable, model = train_to_release(trainer, candidates, member, training_seed)
    if isinstance(trainer, FunctionTrainer | PrivateEbmTrainer):  # its type may be another
        save_like(deployable, model, None, None, folder)
    else:
        source = str(like) if isinstance(like, Path | str) else None
        save_like(deployable, model, source, trainer.options.weights, folder)
