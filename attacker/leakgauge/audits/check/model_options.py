"""Whether a model would do clearly better if it were called in another way."""

import math
from typing import Any

from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, runtime_of

_CLEARLY_BETTER = 0.1


def require_best_options(model: ModelAdapter, options: ModelOptions, records: Records) -> None:
    """Refuses a model that does clearly better with another pixel range, layout or output kind."""
    sample = records.candidates.take(balanced_sample(records.member, 150))
    is_fixed = sample.is_array or options.array or options.preprocess or not model.spec.classes
    readings = [] if is_fixed else [*model.layout.alternatives()]
    if options.outputs == "logits":
        readings.append(("--outputs probabilities", {"outputs": "probabilities"}))
    accuracy, loss = _fit_of(model, sample) if readings else (0, 0)
    for flag, change in readings:
        try:
            other = options.changed(classes=model.spec.classes, **change)
            other_accuracy, other_loss = _fit_of(ModelAdapter(model.runtime, other, sample), sample)
        except LeakgaugeError:
            continue
        # Inputs that are too large often keep the labels, and only saturate the scores.
        calmer = change.get("pixels") == 1 and other_loss < loss / 3
        if other_accuracy >= accuracy + (-0.02 if calmer else _CLEARLY_BETTER):
            raise LeakgaugeError(
                f"The model's accuracy is {accuracy:.0%} and its loss {loss:.2f}. With {flag} they "
                f"are {other_accuracy:.0%} and {other_loss:.2f}. Give that, or check the data."
            )


def suits_preprocessing(model: Any, options: ModelOptions, records: Records) -> bool:
    """Whether a module fits the records better behind the preprocessing that it records."""
    sample, losses = records.candidates.take(balanced_sample(records.member, 32)), []
    for each in (options, options.changed(preprocess=True)):
        try:
            losses.append(_fit_of(ModelAdapter(runtime_of(model, each), each, sample), sample)[1])
        except LeakgaugeError:
            losses.append(math.inf)
    return losses[1] < losses[0]


def _fit_of(model: ModelAdapter, sample: Dataset) -> tuple[float, float]:
    labels = model.task.labels(sample, "the model's")
    outputs = model.predict(sample.shaped_for(model.spec, "The model").inputs())
    return model.task.accuracy(outputs, labels), float(
        model.task.exact_loss(outputs, labels).mean()
    )
