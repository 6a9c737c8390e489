"""Trains some references again, where an aimed disguise needs models that could not be stored.

That is so of any model that only a pickle could hold, such as LightGBM's estimators.
"""

import math
from dataclasses import replace

from leakgauge.references import References
from leakgauge.references.building import trained_reference
from leakgauge_models.common import LeakgaugeError, stage
from leakgauge_models.training import Trainer

_ROUNDS = 4  # one to craft on, and three to play the target
_MAX_SECONDS = 120  # that they took to train. They are now trained one by one, in this process


def runnable(references: References, trainer: Trainer) -> References:
    """Gives references that can be run on new inputs: all, or else the first few rounds.

    If those would take long to train, it gives them all as they are, and the run will be left out.
    """
    folder = references.folder
    kept = tuple(model for model in references.models if model.round < _ROUNDS)
    is_slow = sum(model.training_seconds for model in kept) > _MAX_SECONDS
    if folder.loaded is None or is_slow or _can_be_loaded(references):
        return references
    with stage("Training references again, to test the monitor", references.workers.progress):
        for model in kept:
            if model.index not in folder.loaded:
                trained = trained_reference(folder, trainer, model.index)
                if trained.model is not None:
                    folder.loaded[model.index] = trained.model
    return replace(references, models=kept, pairs=math.ceil(len(kept) / 2))


def _can_be_loaded(references: References) -> bool:
    try:
        for model in references.models:
            model.load()
    except LeakgaugeError:
        return False
    return True
