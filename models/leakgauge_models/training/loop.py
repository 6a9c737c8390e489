"""One training loop for targets, references and distilled students."""

import math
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
from leakgauge_models.training.augment import augment
from leakgauge_models.training.dp_sgd import PrivateTraining, steps_an_epoch
from leakgauge_models.training.noise import Noise, SeededNoise
from leakgauge_models.training.public_facts import Scales, encoded
from leakgauge_models.training.recipe import Recipe
from leakgauge_models.training.steps import (
    autograd_step,
    learning_rates,
    mlp_adam_step,
    optimiser_for,
)


class Epoch(NamedTuple):
    """What can be known of the network at the end of an epoch."""

    seen: Array  # logits [rows, classes]: in each row's own step, or under DP-SGD at the end
    logits_of: Callable[[Array], Array]  # runs the network on stored inputs (pixels may be uint8)

    def losses(self, labels: Array) -> Array:
        """Each row's cross-entropy in its own step."""
        logits, wanted = torch.tensor(self.seen).double(), torch.tensor(labels).long()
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
) -> Network:
    """Fits a new network to `data`'s labels, or to `soft_labels` [rows, classes] instead.

    DP-SGD takes the inputs' scales from the `public` records, and draws from `noise`. A network
    that is to be released needs both. Without them, `data` and `random` take their places.
    """
    privacy, seed = recipe.privacy, int(random.integers(2**62))
    scales = Scales.coarse(data if public is None else public) if privacy else Scales.exact(data)
    network = Network(recipe.arch, spec, seed, scales.encoder, bool(privacy))
    data = encoded(data, scales.encoder)
    shuffler = torch.Generator().manual_seed(int(random.integers(2**62)))
    for buffer, value in ("mean", scales.mean), ("deviation", scales.deviation):
        network.module.get_buffer(buffer).view(-1).copy_(torch.tensor(value))
    module, device = network.accelerate().module, network.device
    wanted = torch.tensor(data.y if soft_labels is None else soft_labels, device=device)
    # Even batches, so that none is a single row, which batch normalisation cannot take.
    batches = max(1, min(math.ceil(len(data) / recipe.batch_size), len(data) // 2))
    batches = steps_an_epoch(len(data), recipe.batch_size) if privacy else batches
    rates = learning_rates(recipe.schedule, recipe.learning_rate, recipe.epochs * batches)
    mixed = has_bfloat16(device) and not privacy  # rounding could pass the clipping's limit

    def prepared(stored: Array) -> Tensor:
        batch = torch.tensor(stored, device=device)
        standard = module.standardise(batch / 255 if batch.dtype == torch.uint8 else batch)
        return standard.bfloat16() if mixed else standard

    def forward(batch: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            logits: Tensor = module.body(batch)
        return logits.float()

    def parts(stored: Array) -> Iterator[Tensor]:
        size = network.rows_a_pass
        return (prepared(stored[start : start + size]) for start in range(0, len(stored), size))

    def snapshot(stored: Array) -> Array:
        ready = parts(network.encoded(stored))
        with torch.no_grad(), threads_for(network):
            return torch.cat([forward(part) for part in ready]).cpu().numpy()

    def batch_of(rows: Tensor) -> Tensor:
        batch = augment(_rows_of(inputs, rows.to(device)), recipe, shuffler)
        return batch.contiguous(memory_format=module.layout)

    def plain_epoch() -> Tensor:
        order = torch.randperm(len(data), generator=shuffler).to(device)
        parted = zip(order.tensor_split(batches), wanted[order].tensor_split(batches), strict=True)
        seen = torch.empty(len(data), len(spec.classes), device=device)
        seen[order] = torch.cat([step(batch_of(rows), y, next(rates)) for rows, y in parted])
        return seen

    def private_epoch() -> Tensor:
        private.epoch(rates)
        with torch.no_grad():
            return torch.cat([*map(forward, inputs.split(network.rows_a_pass))])

    # The data lives on the device, standardised once.
    inputs = torch.cat(list(parts(data.x)))
    module.train()
    if privacy:
        private = PrivateTraining(
            module.body,
            lambda x, y: torch.nn.functional.cross_entropy(module.body(x), y, reduction="none"),
            lambda rows: (batch_of(rows).contiguous(), wanted[rows]),
            optimiser_for(recipe, module),
            privacy,
            records=len(data),
            batch_size=recipe.batch_size,
            epochs=recipe.epochs,
            noise=noise or SeededNoise(random),
        )
    elif (recipe.arch, recipe.optimiser) == ("mlp", "adam") and soft_labels is None:
        step = mlp_adam_step(recipe, module)
    else:
        step = autograd_step(recipe, module, forward)
    for _ in range(recipe.epochs):
        module.train()
        with _denormals_flushed(), threads_for(network):
            seen = private_epoch() if privacy else plain_epoch()
        if not all(weight.sum().isfinite() for weight in module.parameters()):
            raise LeakgaugeError("Training diverged. Lower the recipe's learning_rate.")
        module.eval()
        after_epoch(Epoch(seen.cpu().numpy(), snapshot))
    if privacy:
        private.finish()
    return network


def _rows_of(inputs: Tensor, rows: Tensor) -> Tensor:
    """Selects rows. index_select copies them whole, but only from a contiguous tensor."""
    if inputs.is_contiguous():
        return inputs.index_select(0, rows)
    return inputs.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Flushes denormal numbers to 0. Gradients underflow to them, and they slow a CPU."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
