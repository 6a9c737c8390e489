"""Refusals of an estimator that was fitted on several labels a record."""

from typing import Any

import numpy as np

from leakgauge_models.common.errors import MultiLabel
from leakgauge_models.runtimes.column_names import answer_or_none

_EVIDENCE = "The model was fitted on several labels a record."


def require_one_label(classifier: Any) -> None:
    """Refuses a classifier that records several labels. It needs no data."""
    has_several_lists = any(np.ndim(label) for label in getattr(classifier, "classes_", ()))
    binarizer = getattr(classifier, "_label_binarizer", None)
    binarizer = getattr(classifier, "label_binarizer_", binarizer)
    if has_several_lists or str(getattr(binarizer, "y_type_", "")).startswith("multilabel"):
        raise MultiLabel.since(_EVIDENCE)


def require_one_prediction(estimator: Any, inputs: Any) -> None:
    """Refuses an estimator that predicts several labels for these inputs, whatever it records."""
    predicted = answer_or_none(lambda x: _dense(estimator.predict(x)), inputs)
    if predicted is None or predicted.ndim != 2 or predicted.shape[1] == 1:
        return
    if predicted.dtype.kind == "f" and (predicted != predicted.round()).any():
        return  # scores or measurements, which are judged as outputs
    # Some wrappers of networks predict their one class as a one-hot row.
    shares = answer_or_none(lambda x: np.asarray(estimator.predict_proba(x), float), inputs)
    if shares is None or shares.ndim != 2 or not np.allclose(shares.sum(axis=1), 1, atol=1e-4):
        raise MultiLabel.since(_EVIDENCE)


def _dense(predicted: Any) -> Any:
    return predicted.toarray() if hasattr(predicted, "toarray") else np.asarray(predicted)
