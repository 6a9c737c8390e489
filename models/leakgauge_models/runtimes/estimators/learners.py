"""The parts of an estimator that learn to predict, whose settings decide what it memorises."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.runtimes.estimators.clones import unfitted


class Learner(NamedTuple):
    prefix: str  # of its settings, as set_params takes them
    estimator: Any  # not fitted
    labels: list[Any]  # by which `class_weight` names them, in the order of the classes, if known


def settled(model: Any) -> Any:
    """The model with a search over settings replaced by the estimator that the search chose."""
    if hasattr(model, "best_estimator_"):
        return settled(model.best_estimator_)
    if hasattr(model, "steps"):
        *steps, (name, last) = model.steps
        (model := copy.copy(model)).steps = [*steps, (name, settled(last))]
    return model


def has_search(model: Any) -> bool:
    is_last = hasattr(model, "steps") and has_search(model.steps[-1][1])
    return is_last or hasattr(model, "best_estimator_")


def learners_of(model: Any) -> list[Learner]:
    return [
        *_within(unfitted(settled(model)), "", np.asarray(getattr(model, "classes_", [])).tolist())
    ]


def _within(part: Any, prefix: str, labels: list[Any]) -> Iterator[Learner]:
    own = part.get_params(deep=False)
    inner = next((name for name in ("estimator", "regressor") if own.get(name) is not None), None)
    if "steps" in own:
        name, last = own["steps"][-1]
        yield from _within(last, f"{prefix}{name}__", labels)
    elif "estimators" in own:
        for name, each in own["estimators"]:
            yield from _within(each, f"{prefix}{name}__", []) if each != "drop" else ()
    elif inner and "max_samples" not in own:
        is_recoded = type(part).__name__.startswith(("OneVs", "OutputCode"))
        yield from _within(own[inner], f"{prefix}{inner}__", [] if is_recoded else labels)
    elif type(part).__name__.startswith("HistGradientBoosting"):
        yield Learner(prefix, part, [*range(len(labels))])  # it weighs classes by their numbers
    else:
        yield Learner(prefix, part, labels)
