"""An MLflow model folder. The model's own file is read by the format that reads it alone.

What the folder says of itself makes nothing trusted: neither its list of types nor its code.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge_models.common import LeakgaugeError, digest, file_digest, optional_module
from leakgauge_models.common.storage import read_text, write_text
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.runtimes.boosters.lightgbm_models import LightGBMRuntime
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.pickles import PickleOptions, require_allowed

if TYPE_CHECKING:
    from pandas import DataFrame

MANIFEST_FILE = "MLmodel"
_MAX_BYTES = 2**20
# Each flavour's key for its file.
_FILE_KEYS = {
    "sklearn": "pickled_model",
    "xgboost": "data",
    "lightgbm": "data",
    "catboost": "data",
    "onnx": "data",
    "pytorch": "model_data",
}
# Keys of the manifest that describe one trained model, and would be false of a retrained one.
_IDENTITY_KEYS = ("model_id", "model_uuid", "run_id", "model_size_bytes", "utc_time_created")
Load = Callable[[Path, ModelOptions], Any]


def mlflow_folder(path: Path) -> Path | None:
    """Returns the model folder that a path is, or whose manifest it is."""
    folder = path.parent if path.name == MANIFEST_FILE else path
    return folder if (folder / MANIFEST_FILE).is_file() else None


def load_mlflow(folder: Path, options: ModelOptions, by_suffix: Load) -> tuple[Any, str]:
    """Returns the model, and a hash of its files. `by_suffix` loads a file of any format."""
    flavours = _flavours(folder / MANIFEST_FILE)
    name = next((flavour for flavour in _FILE_KEYS if flavour in flavours), None)
    if name is None:
        paths = sorted(path for path in folder.rglob("*") if "__pycache__" not in path.parts)
        hashes = [file_digest(path) for path in paths if path.is_file()]
        return _PythonFunction(folder, options), digest(hashes)
    file = _model_file(folder, name, flavours[name])
    if not file.is_file():
        raise LeakgaugeError(f"{folder} lacks its model's file, {file.name}.")
    if options.allow_pickle and (code := flavours[name].get("code")):
        sys.path.insert(0, str(_inside(folder, code).resolve()))
    # MLflow uses some suffixes that no format claims for a file on its own.
    loaders: dict[str, Load] = {
        ".xgb": XGBoostRuntime.load,
        ".lgb": LightGBMRuntime.load,
        ".cb": CatBoostRuntime.load,
        ".pth": _load_pickled_module,
    }
    load = loaders.get(file.suffix, by_suffix)
    return load(file, options), file_digest(file)


def copy_without_model(folder: Path, copy: Path) -> Path:
    """Copies a folder for a retrained model, and gives the path for that model's file."""
    import yaml

    flavours = _flavours(folder / MANIFEST_FILE)
    name = next(flavour for flavour in _FILE_KEYS if flavour in flavours)
    file = _model_file(folder, name, flavours[name]).relative_to(folder)
    shutil.copytree(
        folder, copy, ignore=shutil.ignore_patterns("metadata", "registered_model_meta")
    )
    (copy / file).unlink()
    manifest = yaml.safe_load(read_text(folder / MANIFEST_FILE, _MAX_BYTES))
    kept = {key: value for key, value in manifest.items() if key not in _IDENTITY_KEYS}
    write_text(copy / MANIFEST_FILE, yaml.safe_dump(kept))
    return copy / file


def _model_file(folder: Path, flavour: str, settings: dict[str, Any]) -> Path:
    file = _inside(folder, settings.get(_FILE_KEYS[flavour]))
    if flavour == "pytorch":
        file /= "model.pt2" if (file / "model.pt2").exists() else "model.pth"
    return file


def _flavours(manifest: Path) -> dict[str, dict[str, Any]]:
    import yaml

    try:
        flavours = yaml.safe_load(read_text(manifest, _MAX_BYTES))["flavors"]
        return {name: {**settings} for name, settings in flavours.items()}
    except (yaml.YAMLError, RecursionError, AttributeError, KeyError, TypeError):
        raise LeakgaugeError(f"{manifest} is not YAML with MLflow's flavors.") from None


def _inside(folder: Path, name: object) -> Path:
    if not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts:
        raise LeakgaugeError(f"{folder / MANIFEST_FILE} must name a file inside its folder.")
    return folder / name


def _load_pickled_module(path: Path, options: PickleOptions) -> Any:
    require_allowed(path, options, 'log the model with serialization_format="pt2"')
    import torch

    return torch.load(path, map_location="cpu", weights_only=False)


class _PythonFunction(CallableRuntime):
    """Any other flavour, which MLflow itself loads and calls."""

    def __init__(self, folder: Path, options: PickleOptions) -> None:
        require_allowed(folder, options, "serve it with MLflow, and give its URL")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        model = optional_module("mlflow.pyfunc", "mlflow").load_model(str(folder))
        schema = model.metadata.get_input_schema()
        floats = {}
        if schema is not None and schema.has_input_names() and not schema.is_tensor_spec():
            self.columns = tuple(map(str, schema.input_names()))
            # MLflow refuses a column of whole numbers where its signature has floats.
            types = zip(self.columns, schema.numpy_types(), strict=True)
            floats = {name: dtype for name, dtype in types if dtype.kind == "f"}

        def predict(frame: "DataFrame") -> Any:
            return model.predict(frame.astype(floats) if floats else frame)

        super().__init__(predict)
