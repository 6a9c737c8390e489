"""The weights that the owner's torch module started from, as far as they can be known."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from leakgauge_models.common import LeakgaugeError, describe
from leakgauge_models.runtimes.pytorch import hub, image_classifiers
from leakgauge_models.runtimes.pytorch.state_dicts import State, named_as, read_state

# The cosine between fine-tuned weights and their base's is near 1, and between strangers near 0.
_RELATED = 0.3
_SHIFT = re.compile("bias|beta|shift|offset")
_MODEL_LIBRARIES = "timm", "torchvision", "transformers"
_OF_A_BASE = "the weights of "


class Start(NamedTuple):
    """Where a module's training starts. It is stored by its fields' names."""

    state: State  # the rest is drawn at random
    frozen: list[str]  # tensors that her training left as they were
    origin: str | None  # in words, or None for random weights
    is_from_model: bool = False  # then `state` is copied from the trained model, and not public

    @property
    def base_name(self) -> str:
        """The name of the pretrained model, for a start that is one."""
        return (self.origin or "").removeprefix(_OF_A_BASE)


def find_start(trained: nn.Module, base: str | None, built: list[nn.Module], name: str) -> Start:
    """Finds it from `base`, from what `name` builds, or from a base that the module names.

    `built` has the module before its trained weights were loaded, twice over if it can be had so.
    """
    if base is not None:
        try:
            start = _start_at(_state_of(base, trained), trained, Path(base).name)
        except Exception as error:
            raise LeakgaugeError(f"Cannot load --base {base}: {describe(error)}") from None
        if start is None:
            raise LeakgaugeError(
                f"The model was not fine-tuned from --base {base}: their weights are unrelated, "
                "or are all the same."
            )
        return start
    if built:
        first = built[0].state_dict()
        last = built[-1].state_dict()
        fixed = {key: value for key, value in first.items() if _same(value, last[key])}
        if start := _start_at(fixed, trained, name):
            return start
    for other in hub.possible_bases(trained):
        with suppress(Exception):
            if start := _start_at(_state_of(other, trained), trained, Path(other).name):
                return start
    return _from_frozen_parts(trained)


def _state_of(source: str, module: nn.Module) -> State:
    if Path(source).expanduser().is_file():
        return named_as(read_state(Path(source)), module)
    state: State = image_classifiers.load_module(source, as_base=True).state_dict()
    return state


def _start_at(state: State, trained: nn.Module, name: str) -> Start | None:
    """Makes the start at this state. None if that is unrelated to the module, or is its end."""
    end = {
        key: value.cpu() for key, value in trained.state_dict().items() if torch.is_tensor(value)
    }
    shared = {
        key: value.cpu()
        for key, value in state.items()
        if key in end and value.shape == end[key].shape
    }
    weights = [key for key, _ in trained.named_parameters()]
    cosines = [
        torch.cosine_similarity(shared[key].flatten().float(), end[key].flatten().float(), dim=0)
        for key in weights
        if key in shared and end[key].dim() > 1
    ]
    frozen = [key for key, value in shared.items() if _same(value, end[key])]
    learned = set(weights) - set(frozen)
    if not cosines or not learned or torch.stack(cosines).median() < _RELATED:
        return None
    return Start(shared, frozen, _OF_A_BASE + name)


def _from_frozen_parts(trained: nn.Module) -> Start:
    named = dict(trained.named_parameters())
    frozen = {key: value.detach().cpu() for key, value in named.items() if not value.requires_grad}
    # A module that is frozen whole was made ready for inference, which says nothing of training.
    if len(frozen) in (0, len(named)):
        return Start({}, [], None)
    origin = "its frozen weights, and random ones elsewhere"
    return Start(frozen, list(frozen), origin, is_from_model=True)


def as_built(start: Start, built: nn.Module) -> Start:
    """Replaces whatever the start copied from the trained model by the values of a new module."""
    if not start.is_from_model:
        return start
    state = built.state_dict()
    return start._replace(state={name: state[name] for name in start.state})


def restart(module: nn.Module, start: Start) -> None:
    """Puts a module at its start, so that nothing which it learned is left."""
    before = {key: value.detach().clone() for key, value in module.named_parameters()}
    with torch.no_grad():
        for part in module.modules():
            if hasattr(part, "reset_parameters"):
                part.reset_parameters()  # type: ignore[operator]
        for key, weight in module.named_parameters():
            if _same(weight, before[key]):
                _draw(weight)
            weight.requires_grad_(key not in start.frozen and weight.is_floating_point())
    module.load_state_dict(start.state, strict=False)


def forget(module: nn.Module) -> None:
    """Overwrites every weight without reading it. `restart` alone keeps a bit of some."""
    with torch.no_grad():
        for name, weight in module.named_parameters():
            if weight.dim() > 1:
                _draw(weight)
            else:
                weight.fill_(0 if _SHIFT.search(name.rpartition(".")[2]) else 1)


def tensors_of_unknown_origin(trained: nn.Module, start: Start) -> list[str]:
    """Names the tensors that a restarted module would keep, and that no base has."""
    names = list(start.state) if start.is_from_model else []
    stored = trained.state_dict().keys()
    for place, layer in trained.named_modules():
        if hasattr(layer, "reset_running_stats"):
            continue
        plain = [name for name, value in vars(layer).items() if torch.is_tensor(value)]
        for attribute in [*dict(layer.named_buffers(recurse=False)), *plain]:
            name = f"{place}.{attribute}" if place else attribute
            # What such a layer does not store, its constructor works out from its shape.
            is_of_library = type(layer).__module__.partition(".")[0] in _MODEL_LIBRARIES
            if name not in start.state and (name in stored or not is_of_library):
                names.append(name)
    return names


def _draw(weight: Tensor) -> None:
    """Initialises a weight that its module does not, as torch's own layers would."""
    if weight.dim() > 1:
        bound = 1 / math.sqrt(weight[0].numel())
        weight.uniform_(-bound, bound)
    else:
        weight.fill_(float(weight.mean() > 0.5))  # a scale, or a bias


def _same(first: object, second: object) -> bool:
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    return first.shape == second.shape and bool((first.cpu() == second.cpu()).all())
