"""Hashes of what a model has learned. Saving and loading keep them, and training changes them."""

import io
import json
import pickle
import re
from types import FunctionType
from typing import Any

import numpy as np

from leakgauge_models.common import digest


def of_xgboost(booster: Any) -> str:
    """Hashes a Booster's leaves, or the weights of a linear one."""
    method = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    model = method.get("gbtree", method)["model"]
    values = list(model.get("weights", ()))
    for tree in model.get("trees", ()):
        nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
        values += [value for value, child in nodes if child < 0]
    return digest(np.array(values, np.float32))


def of_lightgbm(booster: Any) -> str:
    """Hashes a Booster's leaves."""
    lines = re.findall("^leaf_value=(.*)", booster.model_to_string(num_iteration=-1), re.MULTILINE)
    return digest(np.array(" ".join(lines).split(), np.float64))


def of_estimator(estimator: Any) -> str:
    """Hashes every array of floats inside an estimator, however deep it lies."""
    collector = _Collector()
    collector.dump(estimator)
    return digest(sorted(collector.hashes))


class _Collector(pickle.Pickler):
    """Visits all that a pickle would hold. The pickle's own bytes change when it is reloaded."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.hashes: set[str] = set()

    def persistent_id(self, part: Any) -> str | None:
        """Is asked of each object, and returns None for those that are to be looked into."""
        if isinstance(part, type | FunctionType):
            return "code"
        found = _hash_of(part)
        if found:
            self.hashes.add(found)
        return found


def _hash_of(part: Any) -> str | None:
    if isinstance(part, np.ndarray):
        return digest(np.ravel(part)) if part.dtype.kind == "f" and part.ndim else None
    kind = type(part)
    if kind.__name__ == "Booster":
        return of_xgboost(part) if hasattr(kind, "save_raw") else of_lightgbm(part)
    # CatBoost and skorch pickle what they have learned as opaque bytes.
    if hasattr(kind, "get_leaf_values") and part.is_fitted():
        return digest(part.get_leaf_values())
    if hasattr(kind, "initialize_module") and hasattr(part, "module_"):
        return digest(*(tensor.detach().cpu().numpy() for tensor in part.module_.parameters()))
    return None
