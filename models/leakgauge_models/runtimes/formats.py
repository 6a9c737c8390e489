"""The registry of model formats, and what a MODEL argument means."""

import re
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, describe, digest, file_digest
from leakgauge_models.common.registry import Registry
from leakgauge_models.runtimes.base import ModelFormat, ModelOptions, Runtime
from leakgauge_models.runtimes.boosters.lightgbm_models import LightGBMRuntime
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.runtimes.mlflow_folders import load_mlflow, mlflow_folder
from leakgauge_models.runtimes.onnx_graphs import OnnxRuntime
from leakgauge_models.runtimes.pickles import PickleFormat
from leakgauge_models.runtimes.pytorch import TorchFormat, hub, is_torch_module
from leakgauge_models.runtimes.text import TextFormat, loading
from leakgauge_models.runtimes.user_code import import_function, is_function
from leakgauge_proto.calls import is_url, without_secrets

# A text pipeline and a torch module are callable, so they are tried first, and functions last.
FORMATS = Registry[type[ModelFormat]](
    [
        TextFormat,
        TorchFormat,
        XGBoostRuntime,
        LightGBMRuntime,
        EstimatorRuntime,
        OnnxRuntime,
        PickleFormat,
        CallableRuntime,
    ]
)


def open_runtime(source: Path | str, options: ModelOptions) -> Runtime:
    """Loads a model from a file, module:function, an MLflow folder, or a hub's folder or name."""
    if is_url(str(source)):
        raise LeakgaugeError(f"{without_secrets(str(source))} is a URL. Give {_choices()}.")
    path = Path(source).expanduser()
    try:
        if (folder := mlflow_folder(path)) or path.is_file():
            model, origin = (
                load_mlflow(folder, options, _from_file)
                if folder
                else (_from_file(path, options), file_digest(path))
            )
            runtime = runtime_of(model, options)
            origin += runtime.fingerprint * bool(options.weights or options.rounds)
        elif is_function(str(source)):
            function = import_function(str(source))
            runtime = runtime_of(function.call(), options)
            origin = function.file_hash + str(source).rpartition(":")[2] + runtime.fingerprint
        elif path.suffix.lower() not in _suffixes() and loading.is_text_model(str(source)):
            runtime = loading.open_text_model(str(source), options)
            origin = runtime.fingerprint
        elif hub.is_hub_model(str(source)) and path.suffix.lower() not in _suffixes():
            module = hub.load_module(str(source), options.weights)
            runtime = runtime_of(
                module, options.changed(preprocess=options.preprocess is not False)
            )
            origin = runtime.fingerprint
        else:
            is_address = re.search("://|:.*@", str(source))
            shown = without_secrets(str(source)) if is_address else source
            raise LeakgaugeError(f"No model at {shown}. Give {_choices()}.")
    except LeakgaugeError:
        raise
    except Exception as error:
        raise LeakgaugeError(f"Cannot load the model {source}: {describe(error)}") from None
    runtime.fingerprint = digest(origin)
    return runtime


def runtime_of(model: Any, options: ModelOptions) -> Runtime:
    """The runtime of a model in memory."""
    if options.weights and not is_torch_module(model):
        raise LeakgaugeError(
            "--weights is for a torch module, such as the one that file.py:function returns."
        )
    if isinstance(model, Runtime):
        return model
    if isinstance(model, type):
        raise LeakgaugeError(f"{model.__name__} is a class. Give a trained instance of it.")
    for each in FORMATS:
        if (runtime := each.wrap(model, options)) is not None:
            return runtime
    raise LeakgaugeError(
        f"A {type(model).__name__} is not a model. "
        "Give an estimator, a Booster, a torch module, or a function of a batch."
    )


def _from_file(path: Path, options: ModelOptions) -> Any:
    for each in FORMATS:
        if path.suffix.lower() in (each.suffixes or {each.saved_suffix} - {""}):
            return each.load(path, options)
    raise LeakgaugeError(f"{path} is not a kind of model that leakgauge reads. Give {_choices()}.")


def _suffixes() -> list[str]:
    return [suffix for each in FORMATS for suffix in each.suffixes]


def _choices() -> str:
    *others, last = _suffixes()
    return (
        f"a {', '.join(others)} or {last} file, module:function, an MLflow model folder, "
        "or a Hugging Face folder or name"
    )
