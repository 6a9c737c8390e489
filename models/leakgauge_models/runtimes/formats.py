"""The list of model formats, and what a MODEL argument means.

To add a format, subclass `Runtime` and list the class in FORMATS. docs/architecture.md has a whole
example. Code outside leakgauge lists its class with the decorator `@FORMATS.register`, which puts
it first.
"""

import re
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, describe, digest, file_digest
from leakgauge_models.common.registry import Registry
from leakgauge_models.runtimes.base import ModelFormat, Runtime
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.runtimes.boosters.lightgbm_models import LightGBMRuntime
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.estimators.private_ebms import PrivateEbmRuntime
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.runtimes.estimators.wrapped_networks import WrappedNetworkFormat
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.runtimes.mlflow_folders import load_mlflow, mlflow_folder
from leakgauge_models.runtimes.onnx_graphs import OnnxRuntime
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.pickles import PickleFormat
from leakgauge_models.runtimes.pytorch import image_classifiers
from leakgauge_models.runtimes.pytorch.format import TorchFormat
from leakgauge_models.runtimes.pytorch.hub import is_hub_model
from leakgauge_models.runtimes.pytorch.modules import is_torch_module
from leakgauge_models.runtimes.text.format import TextFormat
from leakgauge_models.runtimes.text.loading import is_text_model, open_text_model
from leakgauge_models.runtimes.user_code import import_function, is_function
from leakgauge_proto.calls import is_url, without_secrets

# A file goes to the first format that has its suffix, so no two formats should share one.
# An object goes to the first format that takes it, so the narrower come first: a text pipeline and
# a torch module are also callable, and XGBoost's estimators are also scikit-learn's.
FORMATS = Registry[type[ModelFormat]](
    [
        TextFormat,
        TorchFormat,
        WrappedNetworkFormat,
        XGBoostRuntime,
        LightGBMRuntime,
        CatBoostRuntime,
        PrivateEbmRuntime,
        EstimatorRuntime,
        OnnxRuntime,
        PickleFormat,
        CallableRuntime,
    ]
)
_WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin")


def open_runtime(source: Path | str, options: ModelOptions) -> Runtime:
    """Loads a model from a file, module:function, an MLflow folder, or a hub's folder or name."""
    if is_url(str(source)):
        raise LeakgaugeError(f"{without_secrets(str(source))} is a URL. Give {_choices()}.")
    try:
        runtime, origin = _open(str(source), options)
    except LeakgaugeError:
        raise
    except Exception as error:
        raise LeakgaugeError(f"Cannot load the model {source}: {describe(error)}") from None
    runtime.fingerprint = digest(origin)
    return runtime


def runtime_of(model: Any, options: ModelOptions) -> Runtime:
    """Returns the runtime of a model in memory."""
    if options.weights and not is_torch_module(model):
        raise LeakgaugeError(
            "--weights is for a torch module, such as the one that file.py:function returns."
        )
    if isinstance(model, Runtime):
        return model
    if isinstance(model, type):
        raise LeakgaugeError(f"{model.__name__} is a class. Give a trained instance of it.")
    for model_format in FORMATS:
        if (runtime := model_format.wrap(model, options)) is not None:
            return runtime
    raise LeakgaugeError(
        f"A {type(model).__name__} is not a model. "
        "Give an estimator, a Booster, a torch module, or a function of a batch."
    )


def _open(source: str, options: ModelOptions) -> tuple[Runtime, str]:
    """Returns the runtime, and a text that changes whenever the model at `source` does."""
    path = Path(source).expanduser()
    if mlflow_folder(path) or path.is_file():
        return _open_stored(path, options)
    if is_function(source):
        function = import_function(source)
        runtime = runtime_of(function.call(), options)
        function_name = source.rpartition(":")[2]
        return runtime, function.file_hash + function_name + runtime.fingerprint
    if path.suffix.lower() not in _suffixes() and is_hub_model(source):
        runtime = _open_from_hub(source, options)
        return runtime, runtime.fingerprint
    is_address = re.search("://|:.*@", source)
    shown = without_secrets(source) if is_address else source
    raise LeakgaugeError(f"No model at {shown}. Give {_choices()}.")


def _open_stored(path: Path, options: ModelOptions) -> tuple[Runtime, str]:
    if folder := mlflow_folder(path):
        model, origin = load_mlflow(folder, options, _load_file)
    else:
        model = _load_file(path, options)
        origin = file_digest(path)
    runtime = runtime_of(model, options)
    if options.weights or options.rounds:  # which make another model of the same file
        origin += runtime.fingerprint
    return runtime, origin


def _open_from_hub(source: str, options: ModelOptions) -> Runtime:
    if not is_text_model(source):
        module = image_classifiers.load_module(source, options.weights)
        return runtime_of(module, options.changed(preprocess=options.preprocess is not False))
    if options.weights:
        raise LeakgaugeError("--weights is not for a text model. Save it with save_pretrained().")
    return open_text_model(source, options)


def _load_file(path: Path, options: ModelOptions) -> Any:
    suffix = path.suffix.lower()
    for model_format in FORMATS:
        # A format with no suffix that users are told of still reads the references that it saved.
        readable = model_format.suffixes or (model_format.saved_suffix,)
        if suffix and suffix in readable:
            return model_format.load(path, options)
    message = f"{path} is not a kind of model that leakgauge reads. Give {_choices()}."
    if suffix in _WEIGHTS_SUFFIXES:
        message += (
            " If it holds a torch module's weights, give it as --weights, and as MODEL the "
            "file.py:function that builds the module."
        )
    raise LeakgaugeError(message)


def _suffixes() -> list[str]:
    return [suffix for model_format in FORMATS for suffix in model_format.suffixes]


def _choices() -> str:
    *others, last = _suffixes()
    return (
        f"a {', '.join(others)} or {last} file, module:function, an MLflow model folder, "
        "or a Hugging Face folder or name"
    )
