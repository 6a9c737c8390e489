"""The parts of an estimator that learn to predict, whose settings decide what it memorises."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.runtimes.estimators.fitted_parts import unfitted


class Learner(NamedTuple):
    prefix: str  # of its settings, as set_params takes them
    estimator: Any  # not fitted
    labels: list[Any]  # by which `class_weight` names them, in the order of the classes, if known


def settled(model: Any) -> Any:
    """Replaces a search over settings by the estimator that the search chose."""
    if hasattr(model, "best_estimator_"):
        return settled(model.best_estimator_)
    if hasattr(model, "steps"):
        *steps, (name, last) = model.steps
        model = copy.copy(model)
        model.steps = [*steps, (name, settled(last))]
    return model


def has_search(model: Any) -> bool:
    """Whether the model is, or ends in, a fitted search over settings."""
    if hasattr(model, "best_estimator_"):
        return True
    return hasattr(model, "steps") and has_search(model.steps[-1][1])


def learners_of(model: Any) -> list[Learner]:
    """Finds the learners inside a Pipeline, an ensemble of named estimators or a wrapper."""
    labels = np.asarray(getattr(model, "classes_", [])).tolist()
    return list(_within(unfitted(settled(model)), "", labels))


def _within(part: Any, prefix: str, labels: list[Any]) -> Iterator[Learner]:
    parameters = part.get_params(deep=False)
    inner = next(
        (name for name in ("estimator", "regressor") if parameters.get(name) is not None), None
    )
    if "steps" in parameters:
        name, last = parameters["steps"][-1]
        yield from _within(last, f"{prefix}{name}__", labels)
    elif "estimators" in parameters:
        for name, estimator in parameters["estimators"]:
            if estimator != "drop":
                yield from _within(estimator, f"{prefix}{name}__", [])
    elif inner and "max_samples" not in parameters:  # bagging has that, and is a learner itself
        is_recoded = type(part).__name__.startswith(("OneVs", "OutputCode"))
        yield from _within(parameters[inner], f"{prefix}{inner}__", [] if is_recoded else labels)
    elif type(part).__name__.startswith("HistGradientBoosting"):
        yield Learner(prefix, part, list(range(len(labels))))  # it weighs classes by their numbers
    else:
        yield Learner(prefix, part, labels)
