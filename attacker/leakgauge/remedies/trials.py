"""Models that are trained with an option on parts of the candidates, and kept as outputs."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from leakgauge.references.caching import read_cached
from leakgauge.references.designs import Design
from leakgauge.references.folder import CANDIDATES_FILE, LIKE_FOLDER
from leakgauge.references.local_pool import tick
from leakgauge.references.workers import RunTasks
from leakgauge.remedies.options import Option
from leakgauge_models.common import (
    Array,
    LeakgaugeError,
    digest,
    read_arrays,
    rng_for,
    write_arrays,
)
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.tasks import Task
from leakgauge_models.training import Trainer

_OUTPUTS = re.compile(r"[0-9a-f]{24}\.safetensors")


def stored_files(folder: Path) -> list[Path]:
    return [file for file in folder.glob("outputs/*") if _OUTPUTS.fullmatch(file.name)]


@dataclass
class Trials:
    """Every option trains on the same parts, which no audit's reference trains on."""

    folder: Path
    candidates: Dataset
    trainer: Trainer
    design: Design
    seed: int
    failures: dict[Option, str] = field(default_factory=dict)

    def task_and_labels(self, task: Task) -> tuple[Task, Array]:
        """Gives the owner's task as the trial models have it, and the labels [N] for that.

        They have the candidates' order of classes, which may not be her model's.
        """
        trial_task = self.candidates.spec.with_task(task).task
        labels = trial_task.labels(self.candidates, "the model's")
        return trial_task.scaled_to(labels), labels

    def trained(self, index: int) -> Array:
        """Which records [N] the model with this index trains on, whatever its option."""
        return self.design.trained(index, self.candidates, self._trial_seed)

    def outputs(self, option: Option, count: int) -> Array:
        """Its first models' outputs, [count, N, width]."""
        return np.stack([read_cached(self._file(option, n))["outputs"] for n in range(count)])

    def errors(self, option: Option, count: int, labels: Array, task: Task) -> Array:
        """Its first models' errors [count, N]. A model's own decisions count, where it has any."""
        errors = []
        for index in range(count):
            stored = read_cached(self._file(option, index))
            if "decisions" in stored:
                errors.append((stored["decisions"] != labels).astype(float))
            else:
                errors.append(task.errors(stored["outputs"], labels))
        return np.stack(errors)

    def train(self, counts: Mapping[Option, int], run: RunTasks) -> None:
        """Trains those of each option's first models that the folder lacks."""
        files = {
            (option, index): self._file(option, index)
            for option, count in counts.items()
            for index in range(count)
        }
        tasks: list[Callable[[Path], None]] = [
            partial(
                _fit,
                option.applied_to(self.trainer),
                self.design,
                self._trial_seed,
                index,
                self.candidates.fingerprint,
                file.name,
            )
            for (option, index), file in files.items()
            if not read_cached(file)
        ]
        if tasks:
            run("Trials", tasks, 1)
        for (option, _), file in files.items():
            _, metadata = read_arrays(file, "no array")
            if reason := metadata.get("failure"):
                self.failures[option] = reason

    def files_of(self, options: Iterable[Option], count: int) -> set[Path]:
        return {self._file(option, index) for option in options for index in range(count)}

    @property
    def _trial_seed(self) -> int:
        return int(rng_for(self.seed, "harden", "trials").integers(2**62))

    def _file(self, option: Option, index: int) -> Path:
        recipe = option.applied_to(self.trainer).recipe_for(self.candidates)
        name = digest(
            self.candidates.fingerprint, recipe.model_dump(), vars(self.design), self.seed, index
        )
        return self.folder / "outputs" / f"{name}.safetensors"


@lru_cache(maxsize=1)
def _candidates(folder: Path, fingerprint: str) -> Dataset:
    """Loads the records once a worker. The fingerprint keeps a changed file out of the cache."""
    return load_data(folder / CANDIDATES_FILE)


def _fit(
    trainer: Trainer,
    design: Design,
    seed: int,
    index: int,
    fingerprint: str,
    name: str,
    folder: Path,
) -> None:
    """Trains one model, in a worker. A failure is stored without arrays, so it is tried again."""
    candidates = _candidates(folder, fingerprint)
    trainer = trainer.with_copies(folder / LIKE_FOLDER)
    rows = design.trained(index, candidates, seed)
    random = rng_for(seed, "weights", index)
    try:
        trained = trainer.fit(candidates, rows, random, lambda: None)
        arrays = {"outputs": trained.signals["logits"].astype(np.float32)}
        if (decisions := trained.decisions()) is not None:
            arrays["decisions"] = decisions
    except LeakgaugeError as error:
        write_arrays(folder / "outputs" / name, {}, failure=str(error))
    else:
        write_arrays(folder / "outputs" / name, arrays)
    tick()
