"""Epochs of training for the owner's own torch module: plain ones, or by DP-SGD."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import as_matrix
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
from leakgauge_models.training.dp_sgd import PrivateTraining, steps_an_epoch
from leakgauge_models.training.noise import Noise
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.steps import even_batches, has_bfloat16, learning_rates


@dataclass(frozen=True)
class Optimisation:
    schedule: str  # of the learning rate
    learning_rate: float
    epochs: int
    batch_size: int
    weight_decay: float  # which DP-SGD goes without
    shifts: bool = False  # whether each batch of images is moved by up to a pixel


class Epochs(ABC):
    """Trains a model's module in place on `data`, one epoch at a time."""

    def __init__(
        self, model: ModelAdapter, data: Dataset, settings: Optimisation, batches: int
    ) -> None:
        assert isinstance(model.runtime, TorchRuntime)
        self._model = model
        self._runtime = model.runtime
        self._data = data
        # The even views of an image are its shifts.
        self._shifts = data.kind.views // 2 if settings.shifts else 0
        labels = model.task.labels(data, "the model's")
        self._labels = torch.tensor(labels, device=self._runtime.device)
        self._weights = [
            weight for weight in self._runtime.module.parameters() if weight.requires_grad
        ]
        self._batches = batches  # in an epoch
        steps = settings.epochs * batches
        self._rates = learning_rates(settings.schedule, settings.learning_rate, steps)

    @abstractmethod
    def run_one(self, progress: Callable[[float], None]) -> None:
        """Runs an epoch, and tells `progress` now and then which share of it is done."""

    def finish(self) -> None:
        """Takes off the module whatever training put on it."""
        return

    def _inputs(self, rows: Tensor) -> Tensor:
        inputs = self._data.inputs(rows.numpy())
        if self._shifts:
            inputs = self._data.kind.view(inputs, 2 * int(torch.randint(self._shifts, ())))
        inputs, columns = self._model.native(inputs)
        return torch.tensor(as_matrix(inputs, columns), device=self._runtime.device)

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Returns each record's cross-entropy, or its squared error."""
        if self._model.task.scores_classes:
            return nn.functional.cross_entropy(outputs, labels, reduction="none")
        return (outputs[:, 0] - labels.float()) ** 2


class PlainEpochs(Epochs):
    """Trains by AdamW, on the records' labels or on `soft_labels` [records, its classes]."""

    def __init__(
        self,
        model: ModelAdapter,
        data: Dataset,
        settings: Optimisation,
        soft_labels: Array | None = None,
    ) -> None:
        super().__init__(model, data, settings, even_batches(len(data), settings.batch_size))
        if soft_labels is not None:
            self._labels = torch.tensor(soft_labels).to(self._runtime.device, torch.float32)
        self._optimiser = torch.optim.AdamW(self._weights, weight_decay=settings.weight_decay)

    def run_one(self, progress: Callable[[float], None]) -> None:
        batches = torch.randperm(len(self._data)).tensor_split(self._batches)
        for done, rows in enumerate(batches, start=1):
            self._optimiser.zero_grad()
            self._mean_loss(rows).backward()
            self._optimiser.param_groups[0]["lr"] = next(self._rates)
            self._optimiser.step()
            progress(done / len(batches))

    def _mean_loss(self, rows: Tensor) -> Tensor:
        runtime = self._runtime
        is_mixed = runtime.is_heavy and has_bfloat16(runtime.device)
        with torch.autocast(runtime.device.type, torch.bfloat16, enabled=is_mixed):
            outputs = runtime.logits(self._inputs(rows), self._model.kind)
        return self._losses(outputs, self._labels[rows]).mean()


class PrivateEpochs(Epochs):
    """Trains by DP-SGD, with plain SGD."""

    def __init__(
        self,
        model: ModelAdapter,
        data: Dataset,
        settings: Optimisation,
        privacy: Privacy,
        noise: Noise,
    ) -> None:
        super().__init__(model, data, settings, steps_an_epoch(len(data), settings.batch_size))
        self._training = PrivateTraining(
            self._runtime.module,
            self._losses_of_prepared,
            self._prepared_batch,
            torch.optim.SGD(self._weights),
            privacy,
            records=len(data),
            batch_size=settings.batch_size,
            epochs=settings.epochs,
            noise=noise,
        )

    def run_one(self, progress: Callable[[float], None]) -> None:
        self._training.epoch(self._rates)
        progress(1)

    def finish(self) -> None:
        self._training.finish()

    def _prepared_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self._runtime.prepared(self._inputs(rows)), self._labels[rows]

    def _losses_of_prepared(self, batch: Tensor, labels: Tensor) -> Tensor:
        return self._losses(self._runtime.logits_of_prepared(batch, self._model.kind), labels)
