"""Weights that were saved without their module."""

import copy
import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from leakgauge_models.common import LeakgaugeError, describe, some_of
from leakgauge_models.runtimes.pytorch.runtime import unwrapped

State = dict[str, Tensor]
_IN_A_CHECKPOINT = ("state_dict", "model_state_dict", "model", "net")
# The usual names of a wrapper's parts that have no share in its predictions.
_FOR_TRAINING = re.compile(
    r"(.*_)?(loss|losses|criterion|crit|metrics?|acc|accuracy|auroc|f1|(class|pos)_weights?)(_.*)?"
)
_SAVE_STATE = "Save one with torch.save(model.state_dict(), FILE)."


class _Ignored:
    """Stands in for a class or function that a checkpoint names, which is never imported."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _IgnoredMapping:
    """The same for a subclass of dict, since torch puts items only in its own kinds of mapping."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_state(path: Path) -> State:
    """Reads a .safetensors file, a state_dict, or a checkpoint that holds one. It runs no code."""
    path = path.expanduser()
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_stand_ins(path)):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise LeakgaugeError(
            f"{path} is no plain state_dict: it holds objects that only running its code could "
            f"load, or it is not a file of torch.save. {_SAVE_STATE}"
        ) from None
    except Exception as error:
        raise LeakgaugeError(f"Cannot read the weights {path}: {describe(error)}") from None
    found = [stored, *map(stored.get, _IN_A_CHECKPOINT)] if isinstance(stored, Mapping) else []
    for each in found:
        if isinstance(each, Mapping) and each and all(map(torch.is_tensor, each.values())):
            return dict(each)
    raise LeakgaugeError(f"{path} holds no plain state_dict. {_SAVE_STATE}")


def _stand_ins(path: Path) -> list[Any]:
    """One for each type beside the weights, such as the Namespace of Lightning's settings."""
    names = []
    with suppress(Exception):  # torch's older format cannot be searched, and may load all the same
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return [(_IgnoredMapping if n.lower().endswith("dict") else _Ignored, n) for n in names]


def named_as(state: State, module: nn.Module) -> State:
    """The state without the prefixes of wrappers that it was saved in, such as DataParallel."""
    own = module.state_dict().keys()
    while not own & state.keys() and len({name.partition(".")[0] for name in state}) == 1:
        if not all("." in name for name in state):
            break
        state = {name.partition(".")[2]: value for name, value in state.items()}
    return state


def without_wrapper(state: State, module: nn.Module, path: Path) -> State:
    """The module's part of a wrapper's state, such as a LightningModule's that has a loss too."""
    own = module.state_dict().keys()
    if not own or own <= state.keys():
        return state
    first = next(iter(own))
    prefixes = [name.removesuffix(first) for name in state if name.endswith(f".{first}")]
    whole = [prefix for prefix in prefixes if all(prefix + name in state for name in own)]
    if not whole:
        return state
    remedy = (
        "Give a function that builds the whole wrapper as MODEL, or save the state_dict of the "
        "part that is deployed."
    )
    if len(whole) > 1:
        parts = some_of(prefix.rstrip(".") for prefix in whole)
        raise LeakgaugeError(f"{path} holds the module more than once, as {parts}. {remedy}")
    (prefix,) = whole
    others = [name for name in state if not name.startswith(prefix)]
    if unknown := [n for n in others if not any(map(_FOR_TRAINING.fullmatch, n.split(".")))]:
        raise LeakgaugeError(
            f"{path} holds the module as {prefix.rstrip('.')!r}, in a wrapper that also has "
            f"{some_of(unknown)}. That may change its predictions. {remedy}"
        )
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


def loaded(module: nn.Module, path: Path) -> nn.Module:
    """A copy of the module with these weights, all of which must fit."""
    made: nn.Module = copy.deepcopy(unwrapped(module))
    state = named_as(without_wrapper(read_state(path), made, path), made)
    try:
        lacking, spare = made.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise LeakgaugeError(f"{path} does not fit the module: {describe(error)}") from None
    if lacking or spare:
        problem = f"lacks {some_of(lacking)}" if lacking else f"also has {some_of(spare)}"
        raise LeakgaugeError(f"{path} does not fit the module: the file {problem}.")
    return made
