"""DP-SGD (Abadi et al., 2016), with Opacus's clipping and accountant."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge_models.common import LeakgaugeError, describe, optional_module
from leakgauge_models.training.noise import Noise
from leakgauge_models.training.privacy import Privacy

# Gives a module's inputs and the labels for these rows.
Batches = Callable[[Tensor], tuple[Tensor, Tensor]]
# Runs the module, and gives each record's loss [rows].
Losses = Callable[[Tensor, Tensor], Tensor]
_GRADIENTS_AT_ONCE = 2**23
_ROWS_AT_ONCE = 1024
_NAMES_SHOWN = 3
# Layers that treat each record alone, and use their weights only where Opacus's hooks see it.
_PLAIN_LAYERS = (
    nn.Sequential,
    nn.Linear,
    nn.Flatten,
    nn.Identity,
    nn.Dropout,
    nn.ReLU,
    nn.LeakyReLU,
    nn.ELU,
    nn.GELU,
    nn.SiLU,
    nn.Tanh,
    nn.Sigmoid,
)
_RECURRENT_FIX = "use opacus.layers.DP{}, which has the same weights"


def unfit_layers(module: nn.Module) -> list[str]:
    """Names each kind of layer that DP-SGD cannot take in its present mode, with the fix."""
    found: dict[tuple[str, str], list[str]] = {}
    for name, layer in module.named_modules():
        if fix := _fix_for(layer):
            found.setdefault((type(layer).__name__, fix), []).append(name)
    return [f"{kind} ({_first_few(names)}): {fix}" for (kind, fix), names in found.items()]


def _first_few(names: list[str]) -> str:
    listed = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN} more"
    return listed


def _fix_for(layer: nn.Module) -> str | None:
    has_statistics = bool(getattr(layer, "track_running_stats", False))
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        mixes = layer.training or not has_statistics
        return "use GroupNorm, as opacus.validators.ModuleValidator.fix does" if mixes else None
    if has_statistics and layer.training:
        return "set track_running_stats=False"
    if isinstance(layer, nn.RNNBase):
        return _RECURRENT_FIX.format(layer.mode.partition("_")[0])
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and (layer.max_norm or layer.sparse):
        return "leave out max_norm and sparse"
    return None


def steps_an_epoch(records: int, batch_size: int) -> int:
    return math.ceil(records / batch_size)


@lru_cache
def noise_multiplier(privacy: Privacy, batches: int, epochs: int) -> float:
    """Finds the least noise within the budget, by the Rényi accountant, at a rate of 1/batches."""
    search = optional_module("opacus.accountants.utils", "opacus").get_noise_multiplier
    budget = {"target_epsilon": privacy.epsilon, "target_delta": privacy.delta}
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(search(**budget, sample_rate=1 / batches, steps=batches * epochs))
    except ValueError:
        raise LeakgaugeError(
            f"The accountant finds no noise that reaches {privacy}. Raise epsilon."
        ) from None


class PrivateTraining:
    """Trains a module in place, with batches and noise that are drawn from `noise`."""

    def __init__(
        self,
        module: nn.Module,
        losses: Losses,
        batches: Batches,
        optimiser: torch.optim.Optimizer,
        privacy: Privacy,
        *,
        records: int,
        batch_size: int,
        epochs: int,
        noise: Noise,
    ) -> None:
        if unfit := unfit_layers(module):
            raise LeakgaugeError(f"DP-SGD cannot take these layers. {'. '.join(unfit)}.")
        self._module = _WithLoss(module, losses)
        self._batches = batches
        self._noise = noise
        self._records = records
        self._steps = steps_an_epoch(records, batch_size)
        named = self._module.named_parameters()
        self._weights = {name: weight for name, weight in named if weight.requires_grad}
        batch_mean = records / self._steps
        multiplier = noise_multiplier(privacy, self._steps, epochs)
        self._deviation = multiplier * privacy.max_grad_norm / batch_mean
        self._ghost = self._ghost_clipping(privacy.max_grad_norm)
        kinds = optional_module("opacus.optimizers", "opacus")
        kind = kinds.DPOptimizerFastGradientClipping if self._ghost else kinds.DPOptimizer
        # Opacus would draw its noise from a generator of torch, and none of those is secure.
        self._optimiser = kind(
            optimiser,
            noise_multiplier=0.0,
            max_grad_norm=privacy.max_grad_norm,
            expected_batch_size=batch_mean,
        )
        self._optimiser.attach_step_hook(self._add_noise)

    def epoch(self, rates: Iterator[float]) -> None:
        """Takes an epoch's steps. Each record joins each batch by its own lot."""
        step = self._ghost_step if self._ghost else self._step
        for _ in range(self._steps):
            lots = self._noise.uniform(self._records)
            rows = np.flatnonzero(lots < 1 / self._steps)
            # Dropout and augmentation go by a record's place in its batch, so that is by lot too.
            rows = rows[np.argsort(lots[rows])]
            self._optimiser.param_groups[0]["lr"] = next(rates)
            with warnings.catch_warnings(action="ignore"):
                step(torch.tensor(rows))

    def finish(self) -> None:
        """Takes Opacus's hooks and stored gradients off the module."""
        if self._ghost:
            self._ghost.to_standard_module()
        for weight in self._weights.values():
            weight.grad = None
            vars(weight).clear()

    def _add_noise(self, optimiser: Any) -> None:
        """Adds noise to the mean of the clipped gradients, just before each update."""
        for weight in optimiser.params:
            noisy = weight.grad + self._deviation * self._noise.normal(weight)
            # A fused optimiser reads a gradient in its weight's memory order, whatever its own is.
            weight.grad = torch.empty_like(weight).copy_(noisy)

    def _step(self, rows: Tensor) -> None:
        """Takes one step. The gradients are clipped and summed in parts that fit in memory."""
        size = _GRADIENTS_AT_ONCE // sum(weight.numel() for weight in self._weights.values())
        parts = rows.split(int(np.clip(size, 1, _ROWS_AT_ONCE)))
        for done, part in enumerate(parts, start=1):
            self._optimiser.zero_grad(set_to_none=True)
            for name, gradients in self._record_gradients(part).items():
                self._weights[name].grad_sample = gradients  # type: ignore[attr-defined]
            self._optimiser.signal_skip_step(done < len(parts))
            self._optimiser.step()

    def _record_gradients(self, rows: Tensor) -> dict[str, Tensor]:
        """Returns each record's gradient [rows, …]. The module sees one record at a time."""
        weights = {name: weight.detach() for name, weight in self._weights.items()}
        if not len(rows):
            return {name: weight.new_zeros(0, *weight.shape) for name, weight in weights.items()}

        # torch's own way with tied weights fails to restore a layer that is used twice.
        names = {id(weight): name for name, weight in self._weights.items()}
        uses = {
            f"{place}.{attribute}": names[id(weight)]
            for place, layer in self._module.named_modules()
            for attribute, weight in layer.named_parameters(recurse=False, remove_duplicate=False)
            if weight.requires_grad
        }

        def loss(weights: dict[str, Tensor], record: Tensor, label: Tensor) -> Tensor:
            by_use = {use: weights[name] for use, name in uses.items()}
            batch_of_one = record[None], label[None]
            losses: Tensor = torch.func.functional_call(
                self._module, by_use, batch_of_one, tie_weights=False
            )
            return losses[0]

        gradients = torch.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
        try:
            return dict(gradients(weights, *self._batches(rows)))
        except RuntimeError as error:
            raise LeakgaugeError(
                "DP-SGD needs each record's gradient, and torch.vmap cannot run this module. Take "
                "out .item(), branches on a tensor's values, and updates to buffers. "
                f"({describe(error)})"
            ) from None

    def _ghost_step(self, rows: Tensor) -> None:
        """Takes the same step by two backward passes, with no record's gradient in memory."""
        self._optimiser.zero_grad(set_to_none=True)
        if len(rows):
            losses = self._module(*self._batches(rows))
            losses.sum().backward(retain_graph=True)
            self._optimiser.zero_grad(set_to_none=True)
            self._ghost.disable_hooks()
            (self._ghost.get_clipping_coef().detach() * losses).sum().backward()
            self._ghost.enable_hooks()
        else:
            for weight in self._weights.values():
                weight.grad = torch.zeros_like(weight)
        self._optimiser.step()

    def _ghost_clipping(self, limit: float) -> Any:
        """Attaches and returns Opacus's hooks, if the module is a plain stack of linear layers."""
        # In any other module, a weight could be used where the hooks do not see it, and go
        # unclipped; or one record could alter another's gradient.
        layers = [layer for _, layer in self._module.module.named_modules(remove_duplicate=False)]
        is_plain = all(type(layer) in _PLAIN_LAYERS for layer in layers)
        linear = [layer for layer in layers if type(layer) is nn.Linear]
        weights = [id(weight) for layer in linear for weight in layer.parameters()]
        is_untied = len(set(weights)) == len(weights)
        if not (is_plain and is_untied):
            return None
        for layer in layers:
            if hasattr(layer, "inplace"):
                layer.inplace = False
        hooks = optional_module("opacus.grad_sample", "opacus").GradSampleModuleFastGradientClipping
        return hooks(self._module.module, max_grad_norm=limit, loss_reduction="sum")


class _WithLoss(nn.Module):
    """Holds a module's weights, and gives its losses, so that torch.func can differentiate them."""

    def __init__(self, module: nn.Module, losses: Losses) -> None:
        super().__init__()
        self.module = module
        self.forward = losses
