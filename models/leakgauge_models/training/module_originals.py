"""Opens the owner's torch module to be trained again, or says why it cannot be."""

from functools import lru_cache
from typing import Any

from torch import nn

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, open_runtime
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
from leakgauge_models.training.module_notes import ModuleNote


class NotCopyable(LeakgaugeError):
    """A module that cannot be trained again. The message says why."""


def trainable_runtime(model: ModelAdapter) -> TorchRuntime:
    """Returns the model's runtime, or raises NotCopyable if it is plain that it cannot train."""
    runtime = model.runtime
    assert isinstance(runtime, TorchRuntime)
    if model.kind == "labels":
        raise NotCopyable("it gives labels, which have no gradient")
    is_exported = bool(runtime.inputs)
    if is_exported and runtime.inputs[0].shape[0] > 0:
        raise NotCopyable(
            "it was exported for one size of batch. Export it with "
            "dynamic_shapes=({0: torch.export.Dim('rows')},)"
        )
    if is_exported and any(key.endswith("running_mean") for key in runtime.module.state_dict()):
        raise NotCopyable("its batch normalisation was fixed when it was exported")
    return runtime


def note_of(runtime: TorchRuntime) -> ModuleNote | None:
    """Reads how harden trained the module, unless it did not or it has been trained since."""
    note = ModuleNote.read_from(runtime)
    if note is None or not note.describes(runtime):
        return None
    if note.settings is None:
        raise NotCopyable(
            "harden distilled it with your own training function, so give --trainer "
            "retrain.py:train"
        )
    return note


def as_built(runtime: TorchRuntime, source: str | None, options: ModelOptions) -> list[nn.Module]:
    """Returns the module as it was before --weights, and a second build if `source` allows one.

    The weights that two builds agree on were not drawn at random.
    """
    if not runtime.unloaded:
        return []
    built = [unwrapped(runtime.unloaded)]
    if source is not None:
        with preserving_generators(1):
            built.append(unwrapped(opened_once(source, options, object()).unloaded))
    return built


@lru_cache(maxsize=1)
def opened_once(source: str, options: ModelOptions, call_key: object) -> Any:
    """Opens the model, and does so again only for another `call_key`."""
    return open_runtime(source, options)
