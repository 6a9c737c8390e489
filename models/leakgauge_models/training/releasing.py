"""Training a model that is to be deployed, as `harden` and its script `retrain.py` both do."""

import secrets
from dataclasses import replace
from typing import Any

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.clone_trainer import CloneTrainer
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.module_notes import note_module
from leakgauge_models.training.training_notes import note_training


def train_to_release(
    trainer: ExternalTrainer, candidates: Dataset, member: Array, seed: int
) -> tuple[Any, ModelAdapter]:
    """Trains on the candidates in `member`. Gives the object to deploy, and what runs it.

    Where training may add noise, `seed` is not used, since it would let the noise be taken out.
    """
    # A function may add noise of its own, though it does not take `epsilon`.
    if trainer.privacy or isinstance(trainer, FunctionTrainer):
        trainer = replace(trainer, is_secret=True)
        seed = secrets.randbits(31)
    model = trainer.train_model(candidates, candidates.take(member), seed).adapter
    if _has_lost_probabilities(trainer, model):
        offsets = tuple((name, 0.0) for name in candidates.classes)
        trainer = trainer.calibrated(Curve(slope=1, offsets=offsets))
        model = trainer.train_model(candidates, candidates.take(member), seed).adapter
    like = model.runtime if isinstance(trainer, FunctionTrainer) else trainer.load()
    deployable = like.deployable(model.runtime)
    if model.runtime.is_torch_network:
        note_module(model, trainer)
    else:
        note_training(deployable, model, trainer, dict(trainer.recipe.meanings))
    return deployable, model


def _has_lost_probabilities(trainer: ExternalTrainer, model: ModelAdapter) -> bool:
    """Whether it gives only margins, as an SVM does once the owner's calibration is left off.

    Her code calls predict_proba. A curve that changes nothing gives the model that method.
    """
    if not isinstance(trainer, CloneTrainer) or trainer.calibration_floor is None:
        return False
    return trainer.load().outputs == "probabilities" and model.runtime.outputs == "logits"
