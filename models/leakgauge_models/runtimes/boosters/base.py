"""What the runtimes of the three libraries share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, digest, some_of
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Columns, Layout, Port, as_matrix, cells
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.tasks import Classification, OutputKind, Regression, Task

if TYPE_CHECKING:
    from pandas import DataFrame

ROUNDS = "num_boost_round"


class BoosterRuntime(Runtime):
    """A model of boosted trees. Only CatBoost's name their classes; the others number them from 0.

    Clones train for as many rounds as it predicts with, so early stopping needs no validation set.
    """

    can_clone = True
    task: type[Task]
    rounds: int  # that it predicts with
    rounds_setting = ROUNDS  # its library's name for that number

    def take_signature(
        self, names: list[str] | None, features: int, classes: int, kind: OutputKind | None
    ) -> None:
        """Notes its inputs and outputs. A regressor has no `kind`."""
        self.columns = tuple(names) if names else None
        if not names:
            self.inputs = [Port("input", np.dtype(np.float64), (-1, features))]
        self.outputs = kind
        self.task = Classification if kind else Regression
        self.width = max(1, classes)

    @abstractmethod
    def call(self, x: "DataFrame | Array") -> Array:
        """Makes the library's own prediction."""

    @abstractmethod
    def fit(self, x: "DataFrame | Array", labels: Array, seed: int) -> "BoosterRuntime":
        """Trains a new booster, with the settings that `training` gives."""

    @abstractmethod
    def fold(self, slope: float, offsets: Array) -> None:
        """Scales the booster's logits by `slope`, and adds an offset to each class's."""

    def calibrated(self, slope: float, offsets: Mapping[str, float], floor: float) -> Runtime:
        if floor or self.calibration_floor is None:
            raise NotImplementedError
        classes = max(2, self.width or 0)
        self.fold(slope, np.array(list(offsets.values())[:classes]))
        self.fingerprint = digest(self.fingerprint, slope, offsets)
        return self

    def predict(self, inputs: Array, columns: Columns) -> Array:
        return self.call(self._as_fitted(inputs, columns))

    def predict_frame(self, frame: "DataFrame") -> Array:
        return self.call(frame if self.columns else frame.to_numpy())

    def fit_clone(self, data: Dataset, layout: Layout, seed: int) -> Any:
        labels = self.task.training_labels(data)
        x = self._as_fitted(layout.to_native(data.inputs()), data.column_types or None)
        return self.fit(x, labels, seed)

    def training(self) -> tuple[dict[str, Any], int]:
        """Returns the settings with which a clone trains, and its number of rounds."""
        settings = self.settings() | dict(self.changes)
        rounds = settings.pop(self.rounds_setting, self.rounds)
        return settings, rounds

    def settings_hash(self) -> str:
        return digest(self.settings(), self.rounds, self.columns)

    def _as_fitted(self, inputs: Array, columns: Columns) -> "DataFrame | Array":
        if self.columns and columns:
            return cells.to_frame(inputs, columns)
        return as_matrix(inputs, columns).reshape(len(inputs), -1)


def rounds_to_use(asked: int | None, usual: int, trained: int) -> int:
    if asked is not None and asked > trained:
        raise LeakgaugeError(f"The model has {trained:,} rounds, and not {asked:,}.")
    return asked or usual


def unknown_objective(objective: object) -> LeakgaugeError:
    return LeakgaugeError(
        f"The objective {some_of([objective])} is not one of classification or regression that "
        "leakgauge reads. Give module:function, returning a function of a batch, and --trainer."
    )
