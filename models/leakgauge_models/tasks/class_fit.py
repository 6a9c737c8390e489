"""Signs, in a classifier's replies to its own members, that it is being misread.

scipy is imported on use, since a service does not need it and it is slow to import.
"""

import math

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError

_CLEARLY_BETTER = 0.1  # in accuracy
_LEVEL = 0.001  # the chance of refusing an order of classes that only luck makes look wrong
_IMBALANCED = 2 / 3  # the share of the commonest class


class WrongClassOrder(LeakgaugeError):
    """The model would be clearly more accurate with its classes in another order."""


def commonest_share(labels: Array) -> float:
    """The share of the records that have the commonest class."""
    return float(np.bincount(labels).max() / len(labels))


def is_like_guessing(probabilities: Array, labels: Array) -> bool:
    """Whether the model tells classes apart no better than guessing, allowing for imbalance."""
    from scipy.stats import mannwhitneyu

    present, counts = np.unique(labels, return_counts=True)
    commonest = commonest_share(labels)
    is_right = probabilities.argmax(axis=1) == labels
    accuracy = is_right.mean()
    balanced_accuracy = np.mean([is_right[labels == label].mean() for label in present])
    if accuracy > min(commonest + 0.01, 0.99):
        return False
    if balanced_accuracy > 1 / len(present) + _CLEARLY_BETTER:
        return False
    if commonest < _IMBALANCED or accuracy < commonest - 0.02:
        return True
    # A sound model of rare events may always name the commonest class, and still rank well.
    usual = present[counts.argmax()]
    inside = probabilities[labels == usual, usual]
    outside = probabilities[labels != usual, usual]
    ranks_well = mannwhitneyu(inside, outside, alternative="greater").pvalue < 0.05
    return not ranks_well


def require_class_order(predicted: Array, labels: Array, classes: tuple[str, ...]) -> None:
    """Raises WrongClassOrder if another order of the classes fits better than luck explains."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import binom

    confusion = np.eye(len(classes)) / 1000  # so that a class which is never seen stays in place
    np.add.at(confusion, (predicted, labels), 1)
    columns, meanings = linear_sum_assignment(confusion, maximize=True)
    hits = int(confusion[columns, meanings].round().sum())
    accuracy = (predicted == labels).mean()
    best_accuracy = hits / len(labels)
    # The chance that any of the orders gets so many hits by luck, by a union bound.
    log_orders = math.lgamma(len(classes) + 1)
    chance_of_a_hit = min(commonest_share(labels), 0.5)
    log_chance = binom.logsf(hits - 1, len(labels), chance_of_a_hit) + log_orders
    is_far_better = best_accuracy >= max(0.5, accuracy + 2 * _CLEARLY_BETTER)
    if is_far_better and log_chance < math.log(_LEVEL):
        better_order = ",".join(classes[meaning] for meaning in meanings)
        raise WrongClassOrder(
            f"The model is {accuracy:.0%} accurate on the members, and would be "
            f"{best_accuracy:.0%} with its classes in another order. Check the labels and the "
            f"order of the columns. If those are right, give --classes {better_order}"
        )
