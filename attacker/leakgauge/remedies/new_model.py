"""Trains the chosen option on the members, and saves it as the owner's model is saved."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.audits.read.records import Records
from leakgauge.retraining.members import in_8_bits
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes.saving import MODEL_STEM, save_like
from leakgauge_models.training import RecipeTrainer, Trainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.releasing import train_to_release


def write_model(trainer: Trainer, records: Records, like: Any, seed: int, folder: Path) -> None:
    """Trains the model and saves it in the folder. `like` is the MODEL that it copies."""
    candidates, member = in_8_bits(_in_file_order(records)), records.deployed_member
    seed = training_seed(seed)
    if isinstance(trainer, RecipeTrainer):
        from leakgauge_models.training.target_folders import write_target

        write_target(candidates, member, trainer.recipe, seed, folder / MODEL_STEM, False)
        return
    assert isinstance(trainer, ExternalTrainer)
    deployable, model = train_to_release(trainer, candidates, member, seed)
    if isinstance(trainer, FunctionTrainer | PrivateEbmTrainer):  # its type may be another
        save_like(deployable, model, None, None, folder)
    else:
        source = str(like) if isinstance(like, Path | str) else None
        save_like(deployable, model, source, trainer.options.weights, folder)


def training_seed(seed: int) -> int:
    """Gives the written model's seed for this --seed, in the range that every library takes."""
    return seed % 2**31


def _in_file_order(records: Records) -> Dataset:
    """Gives the candidates, with the members in the order of their file.

    retrain.py reads them so, and can then train the very same model.
    """
    assert records.file_rows is not None
    places = np.flatnonzero(records.deployed_member)
    order = np.arange(len(records.candidates))
    order[places] = places[np.argsort(records.file_rows[places])]
    candidates = records.candidates.take(order)
    if candidates.persons is None:
        return candidates
    # Folds are dealt by the persons' numbers, which here go by their first records.
    persons = candidates.persons + len(candidates)
    persons[places], _ = pd.factorize(persons[places])
    return replace(candidates, persons=persons)
