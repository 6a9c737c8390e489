"""A private EBM that `harden` wrote: a plain Pipeline, with a note of how it was trained."""

import hashlib
import json
from typing import Any

import numpy as np

from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.estimators.options import EstimatorOptions
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime


def with_training_note(model: Any, public: dict[str, Any], settings: dict[str, Any]) -> Any:
    """Notes on a private EBM how it was trained, so that an audit can train references alike."""
    note = {"public": public, "settings": settings, "scores": hash_of_scores(model)}
    model.leakgauge_private_ebm_ = json.dumps(note)
    return model


def hash_of_scores(model: Any) -> str:
    """Hashes a private EBM's scores, which change if it is fitted again in the ordinary way."""
    total = model[-1]
    scores = total.coef_ if hasattr(total, "coef_") else total.coefs_[0]
    return hashlib.sha256(np.ascontiguousarray(scores).tobytes()).hexdigest()


class PrivateEbmRuntime(EstimatorRuntime):
    suffixes = ()  # type: ignore[assignment]  # its files are loaded as any estimator's

    def __init__(self, estimator: Any, options: EstimatorOptions, note: dict[str, Any]) -> None:
        super().__init__(estimator, options.outputs)
        self.public: dict[str, Any] = note["public"]
        self.training_settings: dict[str, Any] = note["settings"]
        if self.public["are_classes_numbered"]:
            # It stands in for a Booster, so the same labels must go with its numbers.
            self.width, self.classes = len(estimator.classes_), None

    @staticmethod
    def deployable(clone: Any) -> Any:
        return clone.estimator

    @classmethod
    def wrap(cls, model: Any, options: EstimatorOptions) -> Runtime | None:
        text = getattr(model, "leakgauge_private_ebm_", None)
        if not isinstance(text, str):
            return None
        note = json.loads(text)
        return cls(model, options, note) if note["scores"] == hash_of_scores(model) else None
