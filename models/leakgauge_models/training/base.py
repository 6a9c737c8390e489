"""The interface of a trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.random import Generator

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.data.dataset import NO_LABEL
from leakgauge_models.tasks import Model
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.progress import Step
from leakgauge_models.training.recipe import Recipe


class Trained(NamedTuple):
    """One trained model's outputs, and the means to store it."""

    signals: dict[str, Array]  # "logits" [N, width] for every candidate, and perhaps more
    save: Callable[..., None]  # (file, arrays, **metadata): stores the model with those
    # Gives every candidate's label [N], where the model may have a threshold of its own.
    decisions: Callable[[], Array | None] = lambda: None
    model: Model | None = None  # the model itself, where it answers as it will once it is loaded


@dataclass(frozen=True)
class Trainer(ABC):
    """Trains models like the target. It is sent to workers, and str() describes its models."""

    source: str  # the file or the function that each worker loads for itself, if there is one

    @property
    def schema(self) -> TableSchema | None:
        """What its models expect of a table's columns, if that is known."""
        return None

    @property
    def assumptions(self) -> list[str]:
        """What it takes for granted of the target's training, in sentences for a report."""
        return []

    @property
    def steps(self) -> int:
        """How many times `fit` calls its `step`, to report progress."""
        return 1

    @property
    def uses_gpu(self) -> bool:
        """Whether it trains on a GPU, where there is one."""
        return True

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee that its training gives, if it is known to give one."""
        return None

    @property
    def adds_noise(self) -> bool:
        """Whether it trains by DP-SGD."""
        return self.privacy is not None

    @property
    def distillation(self) -> Distillation | None:
        """How its models are distilled, if they are."""
        return None

    @property
    def curve(self) -> Curve | None:
        """The calibration that its models are given, if any."""
        return None

    @property
    def calibration_floor(self) -> float | None:
        """The `floor` of a curve that its models can take, or None if they can take no curve."""
        return None

    @property
    def curve_wrapper(self) -> str:
        """The class in which its curve wraps its models, or "" if they keep their own."""
        return ""

    @property
    def copied_tensors(self) -> list[str]:
        """The names of what its models take from the owner's, where that may hold her records."""
        return []

    @property
    def files(self) -> list[Path]:
        """What a worker on another machine needs a copy of."""
        source = Path(self.source)
        return [source] if source.is_file() else []

    def with_copies(self, folder: Path) -> Self:
        """Returns the trainer that reads those of its `files` which `folder` has a copy of."""
        copy = folder / Path(self.source).name
        return replace(self, source=str(copy)) if self.source and copy.is_file() else self

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Returns the trainer with some settings changed, by the names of its own library."""
        raise NotImplementedError

    def distilled(self, distillation: Distillation) -> Self:
        """Returns the trainer whose models learn from teachers' answers on new records."""
        raise NotImplementedError

    def calibrated(self, curve: Curve) -> Self:
        """Returns the trainer whose models answer through this curve."""
        raise NotImplementedError

    def probed(self, candidates: Dataset) -> Self:
        """Returns the trainer with its `calibration_floor` known, even if that takes a trial."""
        return self

    def warm_up(self) -> None:
        """Imports or loads what `fit` will need, in a worker that has nothing to do yet."""
        return

    def require_trainable(self, data: Dataset) -> None:
        """Refuses records that it cannot train on, before any work starts."""
        if len(data) < 4 or (len(data.classes) < 2 and data.classes != NO_LABEL):
            raise LeakgaugeError("Training needs at least 4 records and 2 classes.")

    def require_releasable(self, candidates: Dataset, member: Array) -> None:
        """Refuses where its guarantee would not cover a model that is trained on these members."""
        return

    def do_shared_work(self, candidates: Dataset, progress: bool = False) -> None:
        """Does once what all its models need, and keeps that in its `files` for the workers."""
        return

    def shared_seconds(self, candidates: Dataset) -> float:
        """Estimates the time that `do_shared_work` takes."""
        return 0.0

    @abstractmethod
    def recipe_for(self, candidates: Dataset) -> Recipe | ExternalRecipe:
        """Returns what a folder records of this training, and loads its models by."""

    @abstractmethod
    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        """Trains a model on the candidates in the mask `rows`, and runs it on them all."""

    @abstractmethod
    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        """Estimates the time to train on `sample`, and that of one prediction."""
