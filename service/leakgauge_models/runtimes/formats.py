"""What a MODEL argument means."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, digest
from leakgauge_models.common.errors import describe
from leakgauge_models.common.storage import file_digest
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.runtimes.estimators.skops_files import load_skops
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.runtimes.onnx.runtime import OnnxRuntime
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.user_code import import_function, is_function

_PICKLES = (".joblib", ".pkl", ".pickle")
_KINDS = "a .skops, .onnx or .pt2 file, a .joblib or .pkl file, or module:function"


def open_runtime(source: Path | str, options: ModelOptions) -> Runtime:
    path = Path(source).expanduser()
    try:
        if path.is_file():
            runtime, origin = _from_file(path, options), file_digest(path)
        elif is_function(str(source)):
            function = import_function(str(source))
            runtime = runtime_of(function.call(), options)
            origin = function.file_hash + str(source).rpartition(":")[2] + runtime.fingerprint
        else:
            raise LeakgaugeError(f"No model at {source}. Give {_KINDS}.")
    except LeakgaugeError:
        raise
    except Exception as error:
        raise LeakgaugeError(f"Cannot load the model {source}: {describe(error)}") from None
    runtime.fingerprint = digest(origin)
    return runtime


def runtime_of(model: Any, options: ModelOptions) -> Runtime:
    """A torch module is put in eval mode."""
    if isinstance(model, Runtime):
        return model
    if isinstance(model, type):
        raise LeakgaugeError(f"{model.__name__} is a class. Give a trained instance of it.")
    if is_torch_module(model):
        from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime

        # An exported program refuses: it was fixed in its mode when it was made.
        with suppress(NotImplementedError):
            model.eval()
        return TorchRuntime(model, options.output)
    if hasattr(model, "get_params") and hasattr(model, "predict"):
        return EstimatorRuntime(model, options.outputs)
    if callable(function := getattr(model, "predict_proba", model)):
        return CallableRuntime(function)
    raise LeakgaugeError(
        f"A {type(model).__name__} is not a model. "
        "Give a scikit-learn classifier, a torch module, or a function of a batch."
    )


def is_torch_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _from_file(path: Path, options: ModelOptions) -> Runtime:
    suffix = path.suffix.lower()
    if suffix == ".skops":
        return runtime_of(load_skops(path, options.trust), options)
    if suffix == ".onnx":
        return OnnxRuntime(path, options)
    if suffix == ".pt2":
        from leakgauge_models.runtimes.pytorch.exported_programs import load_exported

        return load_exported(path, options)
    if suffix not in _PICKLES:
        raise LeakgaugeError(f"{path} is not a kind of model that leakgauge reads. Give {_KINDS}.")
    if not options.allow_pickle:
        raise LeakgaugeError(
            f"Loading {path} would run whatever code is in it. If you trust it, give "
            "--allow-pickle; or save the model with skops."
        )
    import joblib

    return runtime_of(joblib.load(path), options)
