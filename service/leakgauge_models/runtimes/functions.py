"""A user's own Python function, named as module:function."""

import inspect
import re
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.errors import LeakgaugeError
from leakgauge_models.runtimes.base import Columns, Runtime
from leakgauge_models.storage import file_digest


def is_function(source: str) -> bool:
    return re.fullmatch(r"(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*", source) is not None


def import_function(source: str) -> tuple[Callable[..., Any], str]:
    """From a module in the working folder or installed, or FILE.py. Also gives its file's hash."""
    if not is_function(source):
        raise LeakgaugeError(f"{source!r} is not module:function.")
    module, _, name = source.rpartition(":")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).resolve().parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        imported = import_module(module)
        return getattr(imported, name), file_digest(Path(inspect.getfile(imported)))
    except Exception as error:
        raise LeakgaugeError(f"Cannot import {source}: {describe(error)}") from None


def describe(error: Exception) -> str:
    """One line on an error in a user's code or model."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class CallableRuntime(Runtime):
    """Anything else that can be called on a DataFrame or an array."""

    def __init__(self, model: Callable[[Any], Any]) -> None:
        self._model, self._lock = model, threading.Lock()

    def predict(self, inputs: Array, columns: Columns) -> Array:
        with self._lock:
            return np.asarray(
                self._model(cells.to_frame(inputs, columns) if columns else inputs.copy())
            )
