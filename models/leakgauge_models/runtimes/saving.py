"""A retrained model, saved in the format of the one that it replaces."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from leakgauge_models.common import optional_module
from leakgauge_models.runtimes import mlflow_folders
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.formats import FORMATS, open_runtime
from leakgauge_models.runtimes.pytorch import is_torch_module

MODEL_STEM = "model"


def save_like(
    made: Any, model: ModelAdapter, like: str | None, weights: str | None, folder: Path
) -> None:
    """Saves `made`, which `model` runs, in `folder` as the MODEL `like` and its `weights` are."""
    stem, path = folder / MODEL_STEM, Path(like or "").expanduser()
    if weights:
        _write_weights(made, stem.with_suffix(Path(weights).suffix or ".pt"))
    elif like and (logged := mlflow_folders.mlflow_folder(path)):
        _write(made, model, mlflow_folders.copy_without_model(logged, stem))
    elif like and path.is_file():
        _write(made, model, stem.with_suffix(path.suffix))
    elif hasattr(model.runtime, "preprocessing"):
        model.runtime.preprocessing.save(made, stem)
    elif not _saved_without_code(made, model, stem.with_suffix(model.runtime.saved_suffix)):
        if like and is_torch_module(made):
            _write_weights(made, stem.with_suffix(".safetensors"))
        else:
            _write(made, model, stem.with_suffix(".pkl"))


def is_weights(path: Path) -> bool:
    """Whether what `save_like` wrote is a state_dict, which needs the MODEL that builds it."""
    return path.is_file() and not any(path.suffix.lower() in each.suffixes for each in FORMATS)


def _saved_without_code(made: Any, model: ModelAdapter, file: Path) -> bool:
    """Tries the model's own safe format, which cannot hold every model."""
    with suppress(Exception):
        _write(made, model, file)
        open_runtime(file, ModelOptions())
        return True
    file.unlink(missing_ok=True)
    return False


def _write_weights(module: Any, file: Path) -> None:
    import torch
    from safetensors.torch import save_file

    state = {name: each.contiguous().clone() for name, each in module.state_dict().items()}
    (save_file if file.suffix.lower() == ".safetensors" else torch.save)(state, file)


def _write(made: Any, model: ModelAdapter, file: Path) -> None:
    match file.suffix.lower():
        case ".skops":
            optional_module("skops.io", "skops").dump(made, file)
        case ".joblib":
            import joblib

            joblib.dump(made, file)
        case ".pkl" | ".pickle":
            import cloudpickle

            file.write_bytes(cloudpickle.dumps(made))
        case ".pth":
            import torch

            torch.save(made, file)
        case ".pt2":
            model.runtime.save(file, model.native(model.example)[0])
        case _:
            made.save_model(file)
