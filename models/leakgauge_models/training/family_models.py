"""A fitted member of a family, as a model of the candidates."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from leakgauge_models.common import Array, ModelFailed, digest, read_arrays, replacing
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.table_features import TableFeatures
from leakgauge_models.runtimes.estimators.skops_files import load_skops, save_skops
from leakgauge_models.tasks import Gradients, ModelSpec, task_named
from leakgauge_models.tasks.class_outputs import log_of
from leakgauge_models.training.families import FAMILIES, Values

_SUFFIX = ".skops"


class Problem:
    """The candidates as scikit-learn takes them, for a model of the task with this name."""

    def __init__(self, candidates: Dataset, task_name: str) -> None:
        self.candidates = candidates
        self.spec = candidates.spec.with_task(task_named(task_name))
        self.task = self.spec.task
        self.features = TableFeatures(candidates.inputs(), candidates.kind)
        self.labels = self.task.training_labels(candidates)
        # A network learns a number only in a unit near 1.
        self._centre, self._unit = 0, 1.0
        if self.task.predicts_numbers:
            self._centre, self._unit = self.labels.mean(), float(self.labels.std()) or 1.0

    @cached_property
    def x(self) -> Array:
        return self.features(self.candidates.inputs())

    @cached_property
    def y(self) -> Array:
        if self.task.predicts_numbers:
            return np.asarray((self.labels - self._centre) / self._unit)
        return self.labels

    def can_be_learned_from(self, rows: Array) -> bool:
        return len(np.unique(self.y[rows])) > 1

    def fit(self, family: str, values: Values, rows: Array, seed: int) -> Any:
        """Fits an estimator on the candidates in the mask `rows`."""
        from sklearn.dummy import DummyClassifier, DummyRegressor

        predicts_numbers = self.task.predicts_numbers
        if self.can_be_learned_from(rows):
            estimator = FAMILIES[family].estimator(values, predicts_numbers, seed)
        else:
            estimator = DummyRegressor() if predicts_numbers else DummyClassifier()
        with fitting():
            return estimator.fit(self.x[rows], self.y[rows])

    def outputs(self, estimator: Any, x: Array) -> Array:
        """Gives the task's outputs [rows, width]. A class that it never met is impossible."""
        if self.task.predicts_numbers:
            return np.asarray(estimator.predict(x)[:, None] * self._unit + self._centre)
        shares = np.zeros((len(x), self.task.width))
        shares[:, estimator.classes_] = estimator.predict_proba(x)
        return log_of(shares)


# All the references of an audit share one, so the table is encoded once in each process.
problem_of = lru_cache(maxsize=1)(Problem)


@contextmanager
def fitting() -> Iterator[None]:
    """Hides warnings about convergence, and uses one thread, so that every fit is repeatable."""
    import sklearn.ensemble  # noqa: F401  (its OpenMP library must be loaded to be limited)

    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        yield


@dataclass(frozen=True)
class FamilyModel:
    problem: Problem
    estimator: Any
    origin: Mapping[str, Any]  # its family, values and seed, with which it can be fitted again

    @classmethod
    def fitted(cls, problem: Problem, family: str, values: Values, rows: Array, seed: int) -> Self:
        origin = {"family": family, "values": dict(values), "seed": seed}
        return cls(problem, problem.fit(family, values, rows, seed), origin)

    @classmethod
    def load(cls, file: Path, candidates: Dataset) -> Self:
        """Loads the model of a reference's file, or fits it again if it could not be stored."""
        trained, metadata = read_arrays(file, "signals.trained")
        problem, origin = problem_of(candidates, metadata["task"]), json.loads(metadata["origin"])
        if metadata["runtime"]:
            with suppress(Exception):  # skops may have been removed, or scikit-learn upgraded
                return cls(problem, load_skops(file.with_suffix(_SUFFIX), ()), origin)
        return cls.fitted(problem, rows=trained[""], **origin)

    def save_beside(self, file: Path) -> dict[str, str]:
        """Stores the estimator if skops is installed, and gives the metadata that `load` needs."""
        suffix = ""
        with suppress(Exception), replacing(file.with_suffix(_SUFFIX)) as scratch:
            save_skops(self.estimator, scratch)
            suffix = _SUFFIX
        origin = json.dumps(self.origin)
        return {"runtime": suffix, "task": self.problem.task.name, "origin": origin}

    @property
    def spec(self) -> ModelSpec:
        return self.problem.spec

    @property
    def fingerprint(self) -> str:
        return digest(self.problem.candidates.fingerprint, dict(self.origin))

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.problem.task.endpoints

    def predict(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty((0, self.problem.task.width))
        return self.problem.outputs(self.estimator, self.problem.features(inputs))

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        raise ModelFailed("These references have no gradients.")
