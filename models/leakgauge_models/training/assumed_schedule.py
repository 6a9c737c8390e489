"""How long and how fast to train references, for a model that does not record its recipe."""

from typing import NamedTuple

import numpy as np

from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
from leakgauge_models.training.starting_weights import Start

USUAL_BATCH = 64
CHECKED_ROWS = 500  # on which a module's training loss is measured
_MAX_TUNING_EPOCHS = 20
# Other modules get the epochs that make about _USUAL_STEPS steps, within these limits.
_USUAL_STEPS = 3000
_FEWEST_EPOCHS = 60
_MOST_EPOCHS = 500


class Schedule(NamedTuple):
    """Its fields are hashed in this order, to name stored references."""

    origin: str | None  # of the starting weights
    learning_rate: float
    epochs: int
    goal: float | None  # the training loss at which to stop. None where the epochs were given


def schedule_for(
    model: ModelAdapter, start: Start, members: Dataset, epochs: int | None
) -> Schedule:
    """Plans to train a module for `epochs`, or else until it fits as the owner's model does."""
    runtime = model.runtime
    assert isinstance(runtime, TorchRuntime)
    rate = _usual_rate(runtime, start)
    if epochs:
        return Schedule(start.origin, rate, epochs, None)
    goal = as_goal(module_loss(model, members))
    return Schedule(start.origin, rate, _most_epochs(runtime, start, members), goal)


def mean_loss(model: ModelAdapter, data: Dataset) -> float:
    labels = model.task.labels(data, "the model's")
    return float(np.mean(model.task.exact_loss(model.predict(data.inputs()), labels)))


def module_loss(model: ModelAdapter, data: Dataset) -> float:
    """Measures a module's mean loss on the first of these records."""
    return mean_loss(model, data.take(slice(CHECKED_ROWS)).shaped_for(model.spec, "The model"))


def as_goal(loss: float) -> float:
    """Rounds a loss, so that it is the same in every process and can go into a hash."""
    return float(f"{loss:.3g}")


def _usual_rate(runtime: TorchRuntime, start: Start) -> float:
    """Chooses a lower rate for a large network, and lower still where it is only to be tuned."""
    weights = unwrapped(runtime.module).named_parameters()
    size = sum(weight.numel() for name, weight in weights if name not in start.frozen)
    if size < 1_000_000:
        return 0.003
    return 0.001 if start.origin is None else 0.0003


def _most_epochs(runtime: TorchRuntime, start: Start, members: Dataset) -> int:
    if start.origin is not None and runtime.is_heavy:
        return _MAX_TUNING_EPOCHS
    epochs = _USUAL_STEPS * USUAL_BATCH // len(members)
    return int(np.clip(epochs, _FEWEST_EPOCHS, _MOST_EPOCHS))
