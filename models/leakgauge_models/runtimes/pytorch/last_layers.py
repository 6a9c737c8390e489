"""Calibrates a network by changing its last linear layer, so that its architecture stays."""

import torch
from torch import Tensor


def fold_curve(weight: Tensor, bias: Tensor, slope: float, offsets: Tensor) -> None:
    """Changes a linear layer in place, so that it gives slope × its logits + offsets [classes]."""
    if len(bias) == 1 and len(offsets) == 2:  # its one output is the second class's log-odds
        offsets = offsets[1:] - offsets[:1]
    with torch.no_grad():
        weight.mul_(slope)
        bias.mul_(slope).add_(offsets.to(bias))
