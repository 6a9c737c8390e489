"""A model's raw outputs, checked and turned into logits."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.common.errors import ModelFailed, MultiLabel, UnknownLabels, some_of
from leakgauge_models.common.spelling import all_whole, in_order, label_text

OutputKind = Literal["probabilities", "logits", "labels"]
# Stands in for a probability of 0. It is 0 again as a float32.
MIN_PROBABILITY = 1e-46
_SUM_TOLERANCE = 0.03
# Fewer outputs than these may have any look by chance.
_VALUES_TO_DOUBT = 64
_ROWS_TO_DOUBT = 10
# Outputs that leave [0, 1] by less than this are too like probabilities to be taken as logits.
_NEAR_MISS = 0.05
# The logits of a barely trained network can all lie in [0, 1], but differ little between rows.
_VARIES = 0.1


def output_kind_of(raw: Array, declared: OutputKind | None) -> OutputKind:
    """Tells probabilities, logits and labels apart, from a first batch [rows, width]."""
    if raw.dtype.kind != "f" and raw.shape[1] == 1:
        return declared or "labels"
    if raw.dtype.kind not in "biuf":
        raise ModelFailed("The model gave several values a row, and they are not numbers.")
    are_probabilities = _are_probabilities(raw, _rounding(raw))
    if declared == "logits" and raw.shape[1] > 1 and are_probabilities:
        raise ModelFailed(
            "The outputs were declared as logits, but each row sums to 1. "
            "Give --outputs probabilities.",
            "the model's outputs are not the logits declared",
        )
    if _are_separate_probabilities(raw):
        raise _not_one_class()
    if declared is not None:
        return declared
    if are_probabilities:
        return "probabilities"
    _require_like_logits(raw)
    return "logits"


def _require_like_logits(raw: Array) -> None:
    """Refuses outputs that are no probabilities, and yet too like them to be taken as logits."""
    sum_to_one = raw.shape[1] > 1 and raw.size >= _VALUES_TO_DOUBT and _rows_sum_to_one(raw)
    if sum_to_one or _are_probabilities(raw, _NEAR_MISS):
        raise ModelFailed(
            f"The outputs look like probabilities, but run from {raw.min():.3g} to "
            f"{raw.max():.6g}. Say which they are: --outputs probabilities or --outputs logits."
        )
    if raw.size >= _VALUES_TO_DOUBT and _within_unit_range(raw, _NEAR_MISS):
        raise _not_one_class()
    if len(raw) >= _ROWS_TO_DOUBT and _are_shares_of_a_total(raw):
        raise ModelFailed(
            f"Each row of the outputs sums to {raw[0].sum():.4g}, as percentages or votes do. Have "
            "the model divide by that. If they are logits, give --outputs logits."
        )


def to_logits(raw: Array, kind: OutputKind, classes: Sequence[str]) -> Array:
    """Turns outputs into float64 logits [rows, classes]. A lone one is the second class's."""
    if kind == "labels":
        return log_of(_columns_of(raw, classes)[:, None] == np.arange(len(classes)))
    if raw.dtype.kind != "f" and raw.shape[1] == 1:
        raise ModelFailed(
            "The model gave labels where scores were asked. Give --outputs labels.",
            "the model gave labels where scores were asked",
        )
    if max(2, raw.shape[1]) != len(classes):
        hint = " If it is a regressor, give --task regression." if raw.shape[1] == 1 else ""
        raise ModelFailed(
            f"The model has {raw.shape[1]} outputs for the {len(classes)} classes "
            f"{some_of(classes)}. List its classes in column order with --classes.{hint}"
        )
    values = raw.astype(np.float64)
    if np.isnan(values).any() or np.isposinf(values).any():
        raise ModelFailed("The model gave NaN or infinity.", "the model has no finite output")
    if kind == "logits":
        finite = np.where(np.isneginf(values), np.log(MIN_PROBABILITY), values)
        return np.column_stack([0 * finite, finite]) if raw.shape[1] == 1 else finite
    if not _are_probabilities(values, _NEAR_MISS):
        if _within_unit_range(values, _NEAR_MISS):
            raise _not_one_class()
        raise ModelFailed(
            "The outputs were taken as probabilities, but they leave [0, 1]. If they are the "
            "logits of a model that chooses one class, give --outputs logits.",
            "the model's outputs are not the probabilities expected",
        )
    values = values.clip(0, 1)
    return log_of(np.column_stack([1 - values, values]) if raw.shape[1] == 1 else values)


def log_of(probabilities: Array) -> Array:
    """Turns probabilities into logits, which are finite even for a probability of 0."""
    return np.asarray(np.log(np.maximum(probabilities.astype(np.float64), MIN_PROBABILITY)))


def usual_classes(width: int | None, labels: Sequence[str]) -> tuple[str, ...]:
    """The classes of a model that names none: the data's labels in order, or column numbers."""
    count = len(labels) if width is None else max(2, width)
    if len(labels) == count > 1:
        return in_order(labels) if all_whole(labels) else tuple(labels)
    if count > 1 and all_whole(labels) and all(0 <= int(name) < count for name in labels):
        return tuple(map(str, range(count)))
    if width == 1 and len(labels) > 2:
        raise UnknownLabels(
            f"The model gives one number a record, and the data has {len(labels):,} labels. "
            "If it is a regressor, give --task regression."
        )
    found = f"the data has {some_of(labels)}" if labels else "there is no data to show them"
    classes = f"{count} classes" if width else "classes"
    raise UnknownLabels(
        f"The model does not name its {classes}, and {found}. "
        "List them in column order with --classes."
    )


def _rounding(raw: Array) -> float:
    """How far a long sum in this dtype may stray. A float64 may well hold a float32's result."""
    dtype = raw.dtype if raw.dtype == np.float16 else np.float32
    return float(np.sqrt(np.finfo(dtype).eps))


def _are_probabilities(values: Array, slack: float) -> bool:
    return _within_unit_range(values, slack) and (values.shape[1] == 1 or _rows_sum_to_one(values))


def _are_separate_probabilities(raw: Array) -> bool:
    """Whether each output is the probability of a label of its own, as after a sigmoid."""
    if len(raw) < _ROWS_TO_DOUBT or raw.shape[1] == 1 or _rows_sum_to_one(raw):
        return False
    varies = np.ptp(raw.astype(np.float64), axis=0).max() > _VARIES
    return bool(varies) and _within_unit_range(raw, _rounding(raw))


def _not_one_class() -> MultiLabel:
    return MultiLabel.since(
        "The outputs lie in [0, 1], but rows do not sum to 1, as a multi-label model's do not.",
        "If it does choose one class, have it give probabilities that sum to 1.",
    )


def _are_shares_of_a_total(values: Array) -> bool:
    total = values[0].sum(dtype=np.float64)
    varies = values.shape[1] > 1 and np.ptp(values.astype(np.float64), axis=0).max() > total / 10
    return bool(total > 1 and varies and _are_probabilities(values / total, 0))


def _within_unit_range(values: Array, slack: float) -> bool:
    return bool(values.min() >= -slack and values.max() <= 1 + slack)


def _rows_sum_to_one(values: Array) -> bool:
    return bool(np.abs(values.sum(axis=1, dtype=np.float64) - 1).max() <= _SUM_TOLERANCE)


def _columns_of(raw: Array, classes: Sequence[str]) -> Array:
    """Turns labels into columns. A whole number that names no class is a column's number."""
    if raw.shape[1] != 1:
        raise ModelFailed("The outputs were declared as labels, but a row has several values.")
    place = {} if all_whole(classes) else {str(n): n for n in range(len(classes))}
    place |= {name: number for number, name in enumerate(classes)}
    names = [label_text(value) for value in raw[:, 0].tolist()]
    if unknown := set(names) - set(place):
        raise ModelFailed(f"The model gave the labels {some_of(unknown)}. List all with --classes.")
    return np.array([place[name] for name in names])
