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
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from leakgauge_models.common import LeakgaugeError, describe, some_of
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.notes import note_of, set_note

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
    return _state_and_notes(path)[0]


def _state_and_notes(path: Path) -> tuple[State, Mapping[str, str]]:
    path = path.expanduser()
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                return load_file(path), file.metadata() or {}
        with torch.serialization.safe_globals(_stand_ins(path)):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise LeakgaugeError(
            f"{path} is no plain state_dict: it holds objects that only running its code could "
            f"load, or it is not a file of torch.save. {_SAVE_STATE}"
        ) from None
    except Exception as error:
        raise LeakgaugeError(f"Cannot read the weights {path}: {describe(error)}") from None
    if isinstance(stored, Mapping):
        for candidate in (stored, *map(stored.get, _IN_A_CHECKPOINT)):
            if _is_state(candidate):
                return dict(candidate or {}), note_of(candidate)
    raise LeakgaugeError(f"{path} holds no plain state_dict. {_SAVE_STATE}")


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(map(torch.is_tensor, value.values()))


def _stand_ins(path: Path) -> list[Any]:
    """Makes one for each type beside the weights, such as Lightning's Namespace of settings."""
    names = []
    with suppress(Exception):  # torch's older format cannot be searched, and may load all the same
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return [
        (_IgnoredMapping if name.lower().endswith("dict") else _Ignored, name) for name in names
    ]


def named_as(state: State, module: nn.Module) -> State:
    """Strips the prefixes of wrappers that the state was saved in, such as DataParallel."""
    expected = module.state_dict().keys()
    while not expected & state.keys() and len({name.partition(".")[0] for name in state}) == 1:
        if not all("." in name for name in state):
            break
        state = {name.partition(".")[2]: value for name, value in state.items()}
    return state


def without_wrapper(state: State, module: nn.Module, path: Path) -> State:
    """Takes the module's part of a wrapper's state, such as a LightningModule's with a loss."""
    expected = module.state_dict().keys()
    if not expected or expected <= state.keys():
        return state
    first = next(iter(expected))
    prefixes = [name.removesuffix(first) for name in state if name.endswith(f".{first}")]
    whole = [prefix for prefix in prefixes if all(prefix + name in state for name in expected)]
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
    unknown = [name for name in others if not any(map(_FOR_TRAINING.fullmatch, name.split(".")))]
    if unknown:
        raise LeakgaugeError(
            f"{path} holds the module as {prefix.rstrip('.')!r}, in a wrapper that also has "
            f"{some_of(unknown)}. That may change its predictions. {remedy}"
        )
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


def with_weights(module: nn.Module, path: Path) -> nn.Module:
    """Returns a copy of the module with these weights, all of which must fit."""
    loaded: nn.Module = copy.deepcopy(unwrapped(module))
    stored, notes = _state_and_notes(path)
    set_note(loaded, notes)
    state = named_as(without_wrapper(stored, loaded, path), loaded)
    try:
        lacking, spare = loaded.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise LeakgaugeError(f"{path} does not fit the module: {describe(error)}") from None
    if lacking or spare:
        problem = f"lacks {some_of(lacking)}" if lacking else f"also has {some_of(spare)}"
        raise LeakgaugeError(f"{path} does not fit the module: the file {problem}.")
    return loaded
