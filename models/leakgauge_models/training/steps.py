"""One step of training, and the learning rate of each."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from leakgauge_models.training.recipe import Recipe

# Takes a batch, its labels and a learning rate. Gives the logits from before the update.
# The labels are classes [rows], or probabilities [rows, classes].
TrainingStep = Callable[[Tensor, Tensor, float], Tensor]
_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def even_batches(records: int, batch_size: int) -> int:
    """Counts an epoch's batches. None is a single row, which batch normalisation cannot take."""
    return max(1, min(math.ceil(records / batch_size), records // 2))


def learning_rates(schedule: str, peak: float, steps: int) -> Iterator[float]:
    """Yields the rates of torch's schedulers, which cannot be had without an optimiser."""

    def along_cosine(start: float, end: float, share: float) -> float:
        return end + (start - end) / 2 * (math.cos(math.pi * share) + 1)

    turn = 0.3 * steps - 1  # where one cycle has its peak
    for step in range(steps):
        if schedule == "constant":
            yield peak
        elif schedule == "cosine":
            yield along_cosine(peak, 0, step / steps)
        elif step <= turn:
            yield along_cosine(peak / 25, peak, step / turn)
        else:
            yield along_cosine(peak, peak / 25 / 1e4, (step - turn) / (steps - 1 - turn))


def optimiser_for(recipe: Recipe, body: nn.Module) -> torch.optim.Optimizer:
    weights = body.parameters()
    if recipe.optimiser == "adam":
        return torch.optim.AdamW(weights, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.SGD(
        weights,
        momentum=recipe.momentum,
        weight_decay=recipe.weight_decay,
        nesterov=recipe.momentum > 0,
    )


def autograd_step(
    recipe: Recipe, body: nn.Module, forward: Callable[[Tensor], Tensor]
) -> TrainingStep:
    optimiser = optimiser_for(recipe, body)

    def step(batch: Tensor, labels: Tensor, rate: float) -> Tensor:
        optimiser.zero_grad()
        logits = forward(batch)
        nn.functional.cross_entropy(logits, labels).backward()
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        return logits.detach()

    return step


def mlp_adam_step(recipe: Recipe, mlp: nn.Module) -> TrainingStep:
    """Makes a step with the kernels of `autograd_step`, and so its results, in half the time.

    The MLP's steps are so short that autograd and the optimiser's own work outweigh them. A
    bfloat16 batch is multiplied by the first layer in that type. All else is in float32, which
    for such small matrices is quicker.
    """
    weights = [weight.detach() for weight in mlp.parameters()]
    means = [torch.zeros_like(weight) for weight in weights]
    squares = [torch.zeros_like(weight) for weight in weights]
    greatest_squares: list[Tensor] = []  # which only AMSGrad keeps
    count = torch.zeros((), device=weights[0].device)
    counts = [count] * len(weights)
    settings = {**_ADAM, "weight_decay": recipe.weight_decay}

    @torch.inference_mode()
    def step(batch: Tensor, labels: Tensor, rate: float) -> Tensor:
        logits, *gradients = _mlp_gradients(weights, batch, labels)
        count.add_(1)
        torch._fused_adamw_(  # type: ignore[call-overload]
            weights, gradients, means, squares, greatest_squares, counts, lr=rate, **settings
        )
        return logits

    return step


def _mlp_gradients(weights: list[Tensor], batch: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """Returns the logits, and then the mean cross-entropy's gradients."""
    w1, b1, w2, b2 = weights
    inputs = batch.flatten(1)
    if inputs.dtype == torch.float32:
        hidden = nn.functional.linear(inputs, w1, b1).relu_()
    else:
        hidden = nn.functional.linear(inputs, w1.to(inputs.dtype)).float().add_(b1).relu_()
    logits = nn.functional.linear(hidden, w2, b2)
    logs = logits.log_softmax(1)
    if labels.is_floating_point():
        by_logs = labels / -len(labels)
    else:
        by_logs = torch.zeros_like(logs).scatter_(1, labels[:, None], -1 / len(labels))
    by_logits = torch._log_softmax_backward_data(by_logs, logs, 1, logs.dtype)
    by_hidden = torch.ops.aten.threshold_backward.default(by_logits @ w2, hidden, 0)
    by_w1 = (by_hidden.to(inputs.dtype).T @ inputs).float()
    return logits, by_w1, by_hidden.sum(0), by_logits.T @ hidden, by_logits.sum(0)
