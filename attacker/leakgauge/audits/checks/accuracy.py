"""Whether the model is being read rightly. If it is not, it would look safer than it is."""

import math
import time

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax
from scipy.stats import binom, mannwhitneyu

from leakgauge.audits.records import Records, balanced_sample
from leakgauge.targets.base import Description, Target
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge_models.common import Array, LeakgaugeError, Settings
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.options import ModelOptions

_CLEARLY_BETTER, _LEVEL = 0.1, 0.001
_MAX_REPEATED, _IMBALANCED = 16, 2 / 3


class Accuracy(Settings):
    members: float
    non_members: float
    commonest_class: float  # what always answering it would score on the members
    queries: int
    seconds_a_query: float
    is_poor: bool = False  # it tells its own members' classes apart no better than guessing
    is_repeatable: bool = True


def served_accuracy(
    target: Target, description: Description, records: Records, max_of_each: int, is_paid: bool
) -> Accuracy:
    """Refuses a model whose classes seem to be in another order.

    A few records are asked twice more. Where queries are paid for, the sample shrinks by as many.
    """
    rows = balanced_sample(records.member, max_of_each)
    repeats = 0 if description.disclosure.noise else min(_MAX_REPEATED, len(rows) // 16)
    if is_paid and repeats:
        larger = records.member[rows] == (records.member[rows].mean() > 0.5)
        rows = np.delete(rows, np.flatnonzero(larger)[-2 * repeats :])
    sample = records.candidates.take(rows).shaped_for(description.spec, "The model")
    labels, member = (
        sample.columns_in(description.spec.classes, "the model's"),
        records.member[rows],
    )
    budgeted, started = BudgetedTarget(target, None, description), time.perf_counter()

    def ask(count: int) -> Array:
        """[count, classes]. A label is a probability of 1."""
        endpoint = "score" if "score" in description.endpoints else "label"
        (reply,) = budgeted.ask(endpoint, sample.inputs(slice(count)))
        if len(reply) < count:
            raise budgeted.failure or LeakgaugeError("The quota ran out during the first checks.")
        return reply if endpoint == "score" else np.eye(len(description.spec.classes))[reply]

    shares = ask(len(rows))
    seconds, predicted = time.perf_counter() - started, shares.argmax(axis=1)
    is_repeatable = not repeats or _repeats(
        shares[:repeats], ask(repeats), ask(repeats), description
    )
    right = predicted == labels
    accuracy = Accuracy(
        members=right[member].mean(),
        non_members=right[~member].mean(),
        commonest_class=np.bincount(labels[member]).max() / member.sum(),
        queries=budgeted.queries,
        seconds_a_query=seconds / len(rows),
        is_poor=_is_poor(shares[member], labels[member]),
        is_repeatable=is_repeatable,
    )
    _require_class_order(predicted[member], labels[member], description.spec.classes, accuracy)
    return accuracy


def _repeats(in_batch: Array, first: Array, second: Array, description: Description) -> bool:
    """Whether answers are the same again, and in other company but for rounding."""
    batched, once, twice = (np.log(np.maximum(each, 1e-30)) for each in (in_batch, first, second))
    policy = description.disclosure
    # A policy that rounds or hides makes a large step of a small one.
    steps = policy.decimals is not None or policy.top_k is not None
    alike = steps or np.allclose(batched, once, rtol=0.02, atol=0.1)
    return bool(alike and np.allclose(once, twice, rtol=1e-3, atol=1e-3))


def _is_poor(shares: Array, labels: Array) -> bool:
    """Where one class dominates, a sound model may be no more accurate than naming it."""
    present, counts = np.unique(labels, return_counts=True)
    right, commonest = shares.argmax(axis=1) == labels, counts.max() / len(labels)
    balanced = np.mean([right[labels == each].mean() for each in present])
    if right.mean() > min(commonest + 0.01, 0.99) or balanced > 1 / len(present) + _CLEARLY_BETTER:
        return False
    if commonest < _IMBALANCED or right.mean() < commonest - 0.02:
        return True
    usual = present[counts.argmax()]
    own, others = shares[labels == usual, usual], shares[labels != usual, usual]
    return not mannwhitneyu(own, others, alternative="greater").pvalue < 0.05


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


def require_best_reading(model: ModelAdapter, options: ModelOptions, records: Records) -> None:
    """Refuses a model that does clearly better with another pixel range, layout or output kind."""
    sample = records.candidates.take(balanced_sample(records.member, 150))
    accuracy, loss = _fit_of(model, sample)
    readings = [*model.layout.alternatives()]
    if options.outputs == "logits":
        readings.append(("--outputs probabilities", {"outputs": "probabilities"}))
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


def _fit_of(model: ModelAdapter, sample: Dataset) -> tuple[float, float]:
    labels = sample.columns_in(model.spec.classes, "the model's")
    logits = model.logits(sample.shaped_for(model.spec, "The model").inputs())
    losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return float((logits.argmax(axis=1) == labels).mean()), float(losses.mean())
