"""The format of torch modules. It imports their runtimes, and so torch, only when it meets one."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.runtimes.base import ModelFormat, Runtime
from leakgauge_models.runtimes.functions import required_inputs
from leakgauge_models.runtimes.pytorch.modules import (
    WRAP_INPUTS,
    is_torch_module,
    require_single_label,
    unwrapped,
)
from leakgauge_models.runtimes.pytorch.options import TorchOptions


class TorchFormat(ModelFormat):
    suffixes = (".pt2",)
    saved_suffix = ".pt2"

    @classmethod
    def load(cls, path: Path, options: TorchOptions) -> Runtime:
        from leakgauge_models.runtimes.pytorch.exported_programs import load_exported
        from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime

        program = load_exported(path, options.allow_pickle)
        runtime = TorchRuntime(program.module, options.output, program.port, program.dtype)
        runtime.may_move = True
        return runtime

    @classmethod
    def wrap(cls, model: Any, options: TorchOptions) -> Runtime | None:
        """Wraps a module, and puts it in eval mode. With `weights`, it wraps a copy."""
        if not is_torch_module(model):
            return None
        from leakgauge_models.runtimes.pytorch.preprocessing import PreprocessedRuntime
        from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
        from leakgauge_models.runtimes.pytorch.state_dicts import with_weights

        names = required_inputs(unwrapped(model).forward)
        if len(names) > 1:
            raise LeakgaugeError(f"The module has several inputs: {some_of(names)}. {WRAP_INPUTS}")
        config = getattr(model, "config", None)
        require_single_label(getattr(config, "problem_type", None))
        module = with_weights(model, Path(options.weights)) if options.weights else model
        # An exported program refuses: it was fixed in its mode when it was made.
        with suppress(NotImplementedError):
            module.eval()
        runtime: TorchRuntime
        if options.preprocess:
            runtime = PreprocessedRuntime(module, options)
        else:
            runtime = TorchRuntime(module, options.output)
        if options.weights:
            runtime.unloaded = model
        return runtime
