"""Weights that were saved without their module."""

import copy
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from leakgauge_models.common import LeakgaugeError, describe, some_of
from leakgauge_models.runtimes.pytorch.runtime import unwrapped

State = dict[str, Tensor]
_IN_A_CHECKPOINT = ("state_dict", "model_state_dict", "model", "net")


def read_state(path: Path) -> State:
    """Reads a .safetensors file, a state_dict, or a checkpoint that holds one. It runs no code."""
    path = path.expanduser()
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        stored = None
    except Exception as error:
        raise LeakgaugeError(f"Cannot read the weights {path}: {describe(error)}") from None
    found = [stored, *map(stored.get, _IN_A_CHECKPOINT)] if isinstance(stored, Mapping) else []
    for each in found:
        if isinstance(each, Mapping) and each and all(map(torch.is_tensor, each.values())):
            return dict(each)
    raise LeakgaugeError(
        f"{path} holds no plain state_dict. Save one with torch.save(model.state_dict(), FILE)."
    )


def named_as(state: State, module: nn.Module) -> State:
    """The state without the prefixes of wrappers that it was saved in, such as DataParallel."""
    own = module.state_dict().keys()
    while not own & state.keys() and len({name.partition(".")[0] for name in state}) == 1:
        if not all("." in name for name in state):
            break
        state = {name.partition(".")[2]: value for name, value in state.items()}
    return state


def loaded(module: nn.Module, path: Path) -> nn.Module:
    """A copy of the module with these weights, all of which must fit."""
    made: nn.Module = copy.deepcopy(unwrapped(module))
    try:
        lacking, spare = made.load_state_dict(named_as(read_state(path), made), strict=False)
    except RuntimeError as error:
        raise LeakgaugeError(f"{path} does not fit the module: {describe(error)}") from None
    if lacking or spare:
        problem = f"lacks {some_of(lacking)}" if lacking else f"also has {some_of(spare)}"
        raise LeakgaugeError(f"{path} does not fit the module: the file {problem}.")
    return made
