"""Calibrates a network by changing its last linear layer, so that its architecture stays."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from leakgauge_models.tasks import OutputKind

# Runs a module on some inputs, and reads its outputs as that kind. Gives logits [rows, classes].
Run = Callable[[OutputKind], Tensor]
_KINDS: tuple[OutputKind, ...] = ("logits", "probabilities")
_MOST_TRIED = 4  # layers, from the last one back
_SAME_LOGS = 0.01
_SAME_PROBABILITIES = 1e-4


class LinearLayer(NamedTuple):
    weight: Tensor
    bias: Tensor

    def fold_curve(self, slope: float, offsets: Tensor) -> None:
        """Changes the layer in place, so that it gives slope × its logits + offsets [classes]."""
        if len(self.bias) == 1 and len(offsets) == 2:  # it gives the second class's log-odds
            offsets = offsets[1:] - offsets[:1]
        with torch.no_grad():
            self.weight.mul_(slope)
            self.bias.mul_(slope).add_(offsets.to(self.bias))


def last_layer(module: nn.Module, run: Run) -> LinearLayer | None:
    """Finds the layer that alone makes the module's logits, if trying it shows that there is one.

    It goes by the weights' names and not the layers' types, which an exported program has lost.
    """
    named = dict(module.named_parameters())
    layers = [
        LinearLayer(weight, named[bias])
        for name, weight in reversed(named.items())
        if name.endswith("weight") and (bias := name.removesuffix("weight") + "bias") in named
    ]
    with torch.no_grad(), suppress(Exception):  # the owner's code may refuse such weights
        classes = run("logits").shape[1]
        widths = (1, 2) if classes == 2 else (classes,)
        for layer in [layer for layer in layers if len(layer.bias) in widths][:_MOST_TRIED]:
            if any(_makes_logits(layer, run, kind) for kind in _KINDS):
                return layer
    return None


def _makes_logits(layer: LinearLayer, run: Run, kind: OutputKind) -> bool:
    """Whether curves that are folded into the layer change the module's answers as they should."""
    logits = run(kind)
    # With a slope of 0 the offsets alone must decide, however sure the module is of these inputs.
    offsets = torch.linspace(-2, 5, logits.shape[1], device=logits.device)
    flat = _with_curve(layer, 0, offsets, run, kind).log_softmax(1)
    sharper = _with_curve(layer, 3, 0 * offsets, run, kind).softmax(1)
    return bool(
        (flat - offsets.log_softmax(0)).abs().max() < _SAME_LOGS
        and (sharper - (3 * logits).softmax(1)).abs().max() < _SAME_PROBABILITIES
    )


def _with_curve(
    layer: LinearLayer, slope: float, offsets: Tensor, run: Run, kind: OutputKind
) -> Tensor:
    """Runs the module with a curve in the layer, and then puts the layer back as it was."""
    before = [tensor.clone() for tensor in layer]
    try:
        layer.fold_curve(slope, offsets)
        return run(kind)
    finally:
        for tensor, values in zip(layer, before, strict=True):
            tensor.copy_(values)
