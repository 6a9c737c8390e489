"""Whether a model would do clearly better if it were called in another way."""

import math
from typing import Any, NamedTuple

from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, runtime_of

_CLEARLY_BETTER = 0.1  # in accuracy
_ABOUT_AS_GOOD = -0.02


class _Fit(NamedTuple):
    accuracy: float
    loss: float


def require_best_options(model: ModelAdapter, options: ModelOptions, records: Records) -> None:
    """Refuses a model that does clearly better with another pixel range, layout or output kind."""
    sample = records.candidates.take(balanced_sample(records.member, 150))
    alternatives = _alternatives(model, options, sample)
    if not alternatives:
        return
    fit = _fit_of(model, sample)
    for flag, change in alternatives:
        try:
            other_options = options.changed(classes=model.spec.classes, **change)
            other = _fit_of(ModelAdapter(model.runtime, other_options, sample), sample)
        except LeakgaugeError:
            continue
        # Inputs that are too large often keep the labels, and only saturate the scores.
        is_less_saturated = change.get("pixels") == 1 and other.loss < fit.loss / 3
        margin = _ABOUT_AS_GOOD if is_less_saturated else _CLEARLY_BETTER
        if other.accuracy >= fit.accuracy + margin:
            raise LeakgaugeError(
                f"The model's accuracy is {fit.accuracy:.0%} and its loss {fit.loss:.2f}. With "
                f"{flag} they are {other.accuracy:.0%} and {other.loss:.2f}. Give that, or check "
                "the data."
            )


def suits_preprocessing(model: Any, options: ModelOptions, records: Records) -> bool:
    """Whether a module fits the records better behind the preprocessing that it records."""
    sample = records.candidates.take(balanced_sample(records.member, 32))
    loss_without = _loss_with(model, options, sample)
    return _loss_with(model, options.changed(preprocess=True), sample) < loss_without


def _alternatives(
    model: ModelAdapter, options: ModelOptions, sample: Dataset
) -> list[tuple[str, dict[str, Any]]]:
    """Other ways to call the model, each as a flag and as a change to its options."""
    alternatives: list[tuple[str, dict[str, Any]]] = []
    is_layout_settled = sample.is_array or options.array or options.preprocess
    # Layouts are compared by the share of right classes.
    if not is_layout_settled and model.task.scores_classes:
        alternatives += model.layout.alternatives()
    if options.outputs == "logits":
        alternatives.append(("--outputs probabilities", {"outputs": "probabilities"}))
    return alternatives


def _loss_with(model: Any, options: ModelOptions, sample: Dataset) -> float:
    """The model's mean loss under these options, or infinity if it cannot run with them."""
    try:
        return _fit_of(ModelAdapter(runtime_of(model, options), options, sample), sample).loss
    except LeakgaugeError:
        return math.inf


def _fit_of(model: ModelAdapter, sample: Dataset) -> _Fit:
    labels = model.task.labels(sample, "the model's")
    outputs = model.predict(sample.shaped_for(model.spec, "The model").inputs())
    losses = model.task.exact_loss(outputs, labels)
    return _Fit(model.task.accuracy(outputs, labels), float(losses.mean()))
