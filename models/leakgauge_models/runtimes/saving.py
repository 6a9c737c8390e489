"""A retrained model, saved in the format of the one that it replaces."""

from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

from leakgauge_models.runtimes import mlflow_folders
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.estimators.skops_files import import_skops
from leakgauge_models.runtimes.formats import FORMATS, open_runtime
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.pytorch.modules import is_torch_module
from leakgauge_models.runtimes.pytorch.notes import note_of, set_note

MODEL_STEM = "model"


def save_like(
    trained: Any, model: ModelAdapter, like: str | None, weights: str | None, folder: Path
) -> None:
    """Saves `trained` in `folder`, in the form of the MODEL `like` and of its `weights`.

    `model` is the adapter that runs it. Without a file to go by, the safest form is chosen.
    """
    stem = folder / MODEL_STEM
    path = Path(like or "").expanduser()
    if weights:
        _write_weights(trained, stem.with_suffix(Path(weights).suffix or ".pt"))
    elif like and (logged := mlflow_folders.mlflow_folder(path)):
        _write(trained, model, mlflow_folders.copy_without_model(logged, stem))
    elif like and path.is_file():
        _write(trained, model, stem.with_suffix(path.suffix))
    elif hasattr(model.runtime, "preprocessing"):
        model.runtime.preprocessing.save(trained, stem)
    elif not _saved_without_code(trained, model, stem.with_suffix(model.runtime.saved_suffix)):
        if like and is_torch_module(trained):
            _write_weights(trained, stem.with_suffix(".safetensors"))
        else:
            _write(trained, model, stem.with_suffix(".pkl"))


def is_weights(path: Path) -> bool:
    """Whether what `save_like` wrote is a state_dict, which needs the MODEL that builds it."""
    is_model = any(path.suffix.lower() in model_format.suffixes for model_format in FORMATS)
    return path.is_file() and not is_model


def _saved_without_code(trained: Any, model: ModelAdapter, file: Path) -> bool:
    """Tries the model's own safe format, which cannot hold every model."""
    with suppress(Exception):
        _write(trained, model, file)
        open_runtime(file, ModelOptions())
        return True
    file.unlink(missing_ok=True)
    return False


def _write_weights(module: Any, file: Path) -> None:
    import torch
    from safetensors.torch import save_file

    tensors = module.state_dict().items()
    state = OrderedDict((name, tensor.contiguous().clone()) for name, tensor in tensors)
    note = note_of(module)
    if file.suffix.lower() == ".safetensors":
        # Hugging Face's libraries refuse metadata that does not name its format.
        save_file(state, file, {"format": "pt", **note} if note else None)
    else:
        set_note(state, note)
        torch.save(state, file)


def _write(trained: Any, model: ModelAdapter, file: Path) -> None:
    match file.suffix.lower():
        case ".skops":
            import_skops().dump(trained, file)
        case ".joblib":
            import joblib

            joblib.dump(trained, file)
        case ".pkl" | ".pickle":
            import cloudpickle

            file.write_bytes(cloudpickle.dumps(trained))
        case ".pth":
            import torch

            torch.save(trained, file)
        case ".pt2":
            model.runtime.save(file, model.native(model.example)[0])
        case _:  # a booster's own file
            trained.save_model(file)
