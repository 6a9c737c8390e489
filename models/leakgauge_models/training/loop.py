"""One training loop for the built-in networks: targets, references and distilled students."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.networks.network import Network, threads_for
from leakgauge_models.tasks import ModelSpec
from leakgauge_models.training import steps
from leakgauge_models.training.augment import augment
from leakgauge_models.training.dp_sgd import PrivateTraining, steps_an_epoch
from leakgauge_models.training.noise import Noise, SeededNoise
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.public_facts import Scales, encoded
from leakgauge_models.training.recipe import Recipe
from leakgauge_models.training.steps import has_bfloat16


class Epoch(NamedTuple):
    """What can be known of the network at the end of an epoch."""

    seen: Array  # logits [rows, classes]: in each row's own step, or under DP-SGD at the end
    logits_of: Callable[[Array], Array]  # runs the network on stored inputs (pixels may be uint8)

    def losses(self, labels: Array) -> Array:
        """Returns each row's cross-entropy in its own step."""
        logits = torch.tensor(self.seen).double()
        wanted = torch.tensor(labels).long()
        return torch.nn.functional.cross_entropy(logits, wanted, reduction="none").numpy()


def train(
    recipe: Recipe,
    spec: ModelSpec,
    data: Dataset,
    random: np.random.Generator,
    after_epoch: Callable[[Epoch], None] = lambda _: None,
    soft_labels: Array | None = None,
    public: Dataset | None = None,
    noise: Noise | None = None,
    scales: Scales | None = None,
) -> Network:
    """Fits a new network to `data`'s labels, or to `soft_labels` [rows, classes] instead.

    DP-SGD takes the inputs' scales from the `public` records, and draws from `noise`. A network
    that is to be released needs both. Without them, `data` and `random` take their places.
    `scales`, if given, are used whatever the recipe.

    It leaves the recipe's distillation and curve to `train_by_recipe`.
    """
    privacy = recipe.privacy
    if scales is None and privacy:
        scales = Scales.coarse(data if public is None else public)
    elif scales is None:
        scales = Scales.exact(data)
    network = _new_network(recipe, spec, scales, seed=int(random.integers(2**62)))
    shuffler = torch.Generator().manual_seed(int(random.integers(2**62)))
    labels = data.y if soft_labels is None else soft_labels.astype(np.float32)
    records = _Records(network, recipe, encoded(data, scales.encoder).x, labels, shuffler)
    network.module.train()
    epochs: _PlainEpochs | _PrivateEpochs
    if privacy:
        epochs = _PrivateEpochs(records, recipe, privacy, noise or SeededNoise(random))
    else:
        epochs = _PlainEpochs(records, recipe)
    for _ in range(recipe.epochs):
        network.module.train()
        with _denormals_flushed(), threads_for(network):
            seen = epochs.run_one()
        if not all(weight.sum().isfinite() for weight in network.module.parameters()):
            raise LeakgaugeError("Training diverged. Lower the recipe's learning_rate.")
        network.module.eval()
        after_epoch(Epoch(seen.cpu().numpy(), records.logits_of_stored))
    epochs.finish()
    return network


def _new_network(recipe: Recipe, spec: ModelSpec, scales: Scales, seed: int) -> Network:
    network = Network(recipe.arch, spec, seed, scales.encoder, bool(recipe.privacy))
    for buffer, value in ("mean", scales.mean), ("deviation", scales.deviation):
        network.module.get_buffer(buffer).view(-1).copy_(torch.tensor(value))
    return network.accelerate()


class _Records:
    """The training set on the network's device, standardised once."""

    def __init__(
        self, network: Network, recipe: Recipe, x: Array, labels: Array, shuffler: torch.Generator
    ) -> None:
        self.network = network
        self.shuffler = shuffler  # draws each epoch's order, and the augmentation
        self._recipe = recipe
        # Under DP-SGD, rounding could pass the clipping's limit.
        self._is_mixed = has_bfloat16(network.device) and not recipe.privacy
        self.labels = torch.tensor(labels, device=network.device)
        self.inputs = torch.cat(list(self._standardised(x)))

    def __len__(self) -> int:
        return len(self.inputs)

    def batch(self, rows: Tensor) -> Tensor:
        """Returns these rows, augmented, in the memory order that the network runs fastest in."""
        chosen = _rows_of(self.inputs, rows.to(self.network.device))
        augmented = augment(chosen, self._recipe, self.shuffler)
        return augmented.contiguous(memory_format=self.network.module.layout)

    def forward(self, batch: Tensor) -> Tensor:
        """Returns the logits of a standardised batch."""
        with torch.autocast(self.network.device.type, torch.bfloat16, enabled=self._is_mixed):
            logits: Tensor = self.network.module.body(batch)
        return logits.float()

    def logits_of_stored(self, stored: Array) -> Array:
        """Runs the network as it now is, on any inputs in the form that a Dataset stores."""
        parts = self._standardised(self.network.encoded(stored))
        with torch.no_grad(), threads_for(self.network):
            return torch.cat([self.forward(part) for part in parts]).cpu().numpy()

    def _standardised(self, stored: Array) -> Iterator[Tensor]:
        size = self.network.rows_a_pass
        for start in range(0, len(stored), size):
            batch = torch.tensor(stored[start : start + size], device=self.network.device)
            if batch.dtype == torch.uint8:
                batch = batch / 255
            standard = self.network.module.standardise(batch)
            yield standard.bfloat16() if self._is_mixed else standard


class _PlainEpochs:
    def __init__(self, records: _Records, recipe: Recipe) -> None:
        self._records = records
        self._batches = steps.even_batches(len(records), recipe.batch_size)
        self._rates = _rates(recipe, self._batches)
        module = records.network.module
        if recipe.arch == "mlp" and recipe.optimiser == "adam":
            self._step = steps.mlp_adam_step(recipe, module)
        else:
            self._step = steps.autograd_step(recipe, module, records.forward)

    def run_one(self) -> Tensor:
        """Runs an epoch, and returns each record's logits in its own step."""
        records = self._records
        network = records.network
        order = torch.randperm(len(records), generator=records.shuffler).to(network.device)
        batches = zip(
            order.tensor_split(self._batches),
            records.labels[order].tensor_split(self._batches),
            strict=True,
        )
        logits = [
            self._step(records.batch(rows), labels, next(self._rates)) for rows, labels in batches
        ]
        seen = torch.empty(len(records), len(network.spec.classes), device=network.device)
        seen[order] = torch.cat(logits)
        return seen

    def finish(self) -> None:
        """Does nothing, since plain training leaves nothing on the network."""


class _PrivateEpochs:
    def __init__(self, records: _Records, recipe: Recipe, privacy: Privacy, noise: Noise) -> None:
        self._records = records
        self._rates = _rates(recipe, steps_an_epoch(len(records), recipe.batch_size))
        module = records.network.module

        def losses(batch: Tensor, labels: Tensor) -> Tensor:
            return torch.nn.functional.cross_entropy(module.body(batch), labels, reduction="none")

        def batches(rows: Tensor) -> tuple[Tensor, Tensor]:
            return records.batch(rows).contiguous(), records.labels[rows]

        self._training = PrivateTraining(
            module.body,
            losses,
            batches,
            steps.optimiser_for(recipe, module),
            privacy,
            records=len(records),
            batch_size=recipe.batch_size,
            epochs=recipe.epochs,
            noise=noise,
        )

    def run_one(self) -> Tensor:
        """Runs an epoch, and returns each record's logits at its end."""
        self._training.epoch(self._rates)
        parts = self._records.inputs.split(self._records.network.rows_a_pass)
        with torch.no_grad():
            return torch.cat([self._records.forward(part) for part in parts])

    def finish(self) -> None:
        self._training.finish()


def _rates(recipe: Recipe, batches: int) -> Iterator[float]:
    return steps.learning_rates(recipe.schedule, recipe.learning_rate, recipe.epochs * batches)


def _rows_of(inputs: Tensor, rows: Tensor) -> Tensor:
    """Selects rows. index_select copies them whole, but only from a contiguous tensor."""
    if inputs.is_contiguous():
        return inputs.index_select(0, rows)
    return inputs.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Flushes denormal numbers to 0. Gradients underflow to them, and they slow a CPU."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
