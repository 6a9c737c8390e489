"""Whether the model is being read rightly. If it is not, it would look safer than it is."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax
from scipy.stats import binom

from leakgauge.audits.records import Records, balanced_sample
from leakgauge.targets.base import Description, Target
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.data import Dataset
from leakgauge_models.data.columns import MISSING_MARKS
from leakgauge_models.data.table_options import plain
from leakgauge_models.errors import LeakgaugeError, some_of
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.runtimes.own_model import OwnModel
from leakgauge_models.settings import Settings

_CLEARLY_BETTER, _LEVEL = 0.1, 0.001


class Accuracy(Settings):
    members: float
    non_members: float
    commonest_class: float  # what always answering it would score on the members
    queries: int
    seconds_a_query: float

    @property
    def is_poor(self) -> bool:
        return self.members <= self.commonest_class + 0.01 and self.members < 0.99


def served_accuracy(
    target: Target, description: Description, records: Records, most_of_each: int
) -> Accuracy:
    """Refuses a model whose classes seem to be in another order."""
    rows = balanced_sample(records.member, most_of_each)
    sample = records.candidates.take(rows).shaped_for(description.spec, "The model")
    labels, member = (
        sample.columns_in(description.spec.classes, "the model's"),
        records.member[rows],
    )
    budgeted, started = BudgetedTarget(target, None, description), time.perf_counter()
    endpoint = "score" if "score" in description.endpoints else "label"
    (reply,) = budgeted.ask(endpoint, sample.inputs())
    if len(reply) < len(rows):
        raise budgeted.failure or LeakgaugeError("The quota ran out during the first checks.")
    predicted = reply.argmax(axis=1) if endpoint == "score" else reply
    right = predicted == labels
    accuracy = Accuracy(
        members=right[member].mean(),
        non_members=right[~member].mean(),
        commonest_class=np.bincount(labels[member]).max() / member.sum(),
        queries=len(rows),
        seconds_a_query=(time.perf_counter() - started) / len(rows),
    )
    _require_class_order(predicted[member], labels[member], description.spec.classes, accuracy)
    return accuracy


def _require_class_order(
    predicted: Array, labels: Array, classes: tuple[str, ...], accuracy: Accuracy
) -> None:
    confusion = np.eye(len(classes)) / 1000  # so that a class which is never seen stays in place
    np.add.at(confusion, (predicted, labels), 1)
    columns, meanings = linear_sum_assignment(confusion, maximize=True)
    hits = int(confusion[columns, meanings].round().sum())
    best, orders = hits / len(labels), math.lgamma(len(classes) + 1)
    by_luck = binom.logsf(hits - 1, len(labels), min(accuracy.commonest_class, 0.5)) + orders
    if best >= max(0.5, accuracy.members + 2 * _CLEARLY_BETTER) and by_luck < math.log(_LEVEL):
        raise LeakgaugeError(
            f"The model is {accuracy.members:.0%} accurate on the members, and would be {best:.0%} "
            "with its classes in another order. Check the labels, or give "
            f"--classes {','.join(classes[meaning] for meaning in meanings)}"
        )


def require_best_reading(model: OwnModel, options: ModelOptions, records: Records) -> None:
    """Refuses a model that does clearly better with another pixel range, layout or output kind."""
    sample = records.candidates.take(balanced_sample(records.member, 150))
    accuracy, loss = _fit_of(model, sample)
    for flag, change in _other_readings(model, options):
        try:
            other = options.changed(classes=model.spec.classes, **change)
            other_accuracy, other_loss = _fit_of(OwnModel(model.runtime, other, sample), sample)
        except LeakgaugeError:
            continue
        # Inputs that are too large often keep the labels, and only saturate the scores.
        calmer = change.get("pixels") == 1 and other_loss < loss / 3
        if other_accuracy >= accuracy + (-0.02 if calmer else _CLEARLY_BETTER):
            raise LeakgaugeError(
                f"The model's accuracy is {accuracy:.0%} and its loss {loss:.2f}. With {flag} they "
                f"are {other_accuracy:.0%} and {other_loss:.2f}. Give that, or check the data."
            )


def _fit_of(model: OwnModel, sample: Dataset) -> tuple[float, float]:
    labels = sample.columns_in(model.spec.classes, "the model's")
    logits = model.logits(sample.shaped_for(model.spec, "The model").inputs())
    losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return float((logits.argmax(axis=1) == labels).mean()), float(losses.mean())


def _other_readings(model: OwnModel, options: ModelOptions) -> Iterator[tuple[str, dict[str, Any]]]:
    if model.spec.is_image:
        pixels = 255 if model.layout.scale is None else 1
        yield f"--model-option pixels={pixels}", {"pixels": pixels}
        if model.spec.shape[0] > 1:
            last = not model.layout.channels_last
            yield f"--model-option channels-last={str(last).lower()}", {"channels_last": last}
    if options.outputs == "logits":
        yield "--outputs probabilities", {"outputs": "probabilities"}


def text_warnings(records: Records, categories: Mapping[str, frozenset[str]]) -> list[str]:
    """They name columns and counts, never a cell: the page is meant to be shared."""
    data, warnings = records.candidates, []
    for number in np.flatnonzero(cells.text_columns(data.x)) if data.columns else ():
        name = (data.columns or ())[number]
        texts = [text for text in data.x[records.member, number] if text is not None]
        if name in categories:
            if unknown := sum(text not in categories[name] for text in texts):
                warnings.append(
                    f"In the column {name!r}, {unknown:,} members have a value that the model "
                    "never met. Either they were not in its training set, or the file spells "
                    "values another way. Leakage may be understated."
                )
        elif marks := {text for text in set(texts) if plain(text) in MISSING_MARKS}:
            warnings.append(
                f"In the column {name!r}, {some_of(sorted(marks))} was sent as text. If training "
                "read it as a missing cell, audit again with --missing."
            )
    return warnings
