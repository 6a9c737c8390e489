"""torch modules, and their .pt2 files. torch is imported only once there is such a model."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from leakgauge_models.common.errors import LeakgaugeError, MultiLabel, some_of
from leakgauge_models.runtimes.base import ModelFormat, ModelOptions, Runtime
from leakgauge_models.runtimes.functions import required_inputs

WRAP_INPUTS = (
    "Wrap it in a module whose forward takes one tensor, splits that into these inputs, and calls "
    "yours."
)


class TorchFormat(ModelFormat):
    suffixes, saved_suffix = (".pt2",), ".pt2"

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        from leakgauge_models.runtimes.pytorch.exported_programs import load_exported

        return load_exported(path, options)

    @classmethod
    def wrap(cls, model: Any, options: ModelOptions) -> Runtime | None:
        """Wraps a module, and puts it in eval mode. Or wraps an estimator that holds one."""
        from leakgauge_models.runtimes.pytorch import wrappers

        if not is_torch_module(model):
            is_wrapper = wrappers.wraps_network(model)
            return wrappers.WrappedNetworkRuntime(model, options.outputs) if is_wrapper else None
        from leakgauge_models.runtimes.pytorch import preprocessing, state_dicts
        from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime, unwrapped

        if len(names := required_inputs(unwrapped(model).forward)) > 1:
            raise LeakgaugeError(f"The module has several inputs: {some_of(names)}. {WRAP_INPUTS}")
        require_single_label(getattr(getattr(model, "config", None), "problem_type", None))
        module = state_dicts.loaded(model, Path(options.weights)) if options.weights else model
        # An exported program refuses: it was fixed in its mode when it was made.
        with suppress(NotImplementedError):
            module.eval()
        if options.preprocess:
            runtime: TorchRuntime = preprocessing.PreprocessedRuntime(module, options)
        else:
            runtime = TorchRuntime(module, options.output)
        runtime.unloaded = model if options.weights else None
        return runtime


def require_single_label(problem_type: str | None) -> None:
    """Refuses a model of transformers whose configuration says that it is multi-label."""
    if problem_type == "multi_label_classification":
        raise MultiLabel.since("The model's configuration says that it gives several labels.")


def is_torch_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
