"""The trainer of one member of a family, for a table model whose own recipe is not known."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.random import Generator

from leakgauge_models.common import Array, digest, write_arrays
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.layout import Pixels
from leakgauge_models.training.base import Trained, Trainer
from leakgauge_models.training.external import changes_in_words
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.families import FAMILIES, Values
from leakgauge_models.training.family_models import FamilyModel, Problem, problem_of
from leakgauge_models.training.progress import Step


@dataclass(frozen=True)
class FamilyTrainer(Trainer):
    source: str = field(default="", init=False)
    family: str
    values: Values
    task_name: str

    def __str__(self) -> str:
        return f"that are {FAMILIES[self.family].title}{changes_in_words(self.values)}"

    @property
    def uses_gpu(self) -> bool:
        return False

    def warm_up(self) -> None:
        import_module("sklearn.ensemble")

    def recipe_for(self, candidates: Dataset) -> ExternalRecipe:
        return ExternalRecipe(
            kind="family",
            name=self.family,
            fingerprint=digest(dict(self.values), self.task_name),
            pixels=Pixels(),
            depends_on="",
        )

    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        problem, seed = problem_of(candidates, self.task_name), int(random.integers(2**31))
        model = FamilyModel.fitted(problem, self.family, self.values, rows, seed)
        outputs = problem.outputs(model.estimator, problem.x)
        step()

        def save(file: Path, arrays: Mapping[str, Array], **metadata: str) -> None:
            write_arrays(file, arrays, **model.save_beside(file), **metadata)

        return Trained({"logits": outputs}, save, model=model)

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        problem = Problem(sample, self.task_name)
        started = time.perf_counter()
        estimator = problem.fit(self.family, self.values, np.ones(len(sample), bool), 0)
        fitted = time.perf_counter()
        problem.outputs(estimator, problem.x)
        return fitted - started, (time.perf_counter() - fitted) / len(sample)
