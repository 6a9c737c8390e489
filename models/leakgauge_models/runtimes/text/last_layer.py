"""Runs a language model without its last layer, which is then applied to a few places at a time.

The logits of one long text can take gigabytes, and cannot be interrupted while they are made.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_CHECKED_PLACES = 4


def states_before(last_layer: Any, run: Callable[[], Tensor]) -> Tensor | None:
    """Calls `run`, which gives logits, and gives the last layer's input [rows, places, width].

    Gives None if that layer alone does not make the logits, as where a model caps or scales them.
    """
    taken: list[Tensor] = []
    this_thread = threading.get_ident()

    def take(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        # Other callers' passes reach the same layer while this one pauses.
        if threading.get_ident() != this_thread or len(inputs) != 1 or inputs[0].ndim != 3:
            return None
        taken.append(inputs[0])
        return (inputs[0][:, :_CHECKED_PLACES],)

    with last_layer.register_forward_pre_hook(take, prepend=True):
        logits = run()
    if len(taken) != 1:
        return None
    expected = last_layer(taken[0][:, :_CHECKED_PLACES])
    return taken[0] if torch.equal(expected.float(), logits.float()) else None
