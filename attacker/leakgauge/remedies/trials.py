"""Models that are trained with an option on parts of the candidates, and kept as outputs."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from leakgauge.evaluation.accuracy import errors_of
from leakgauge.references.designs import Design
from leakgauge.references.folder import CANDIDATES_FILE, LIKE_FOLDER, read_cached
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

    def trained(self, index: int) -> Array:
        return self.design.trained(index, self.candidates, self._own_seed)

    def outputs(self, option: Option, count: int) -> Array:
        """Its first models' outputs, [count, N, width]."""
        return np.stack([read_cached(self._file(option, n))["outputs"] for n in range(count)])

    def errors(self, option: Option, count: int, labels: Array, has_classes: bool) -> Array:
        """Its first models' errors [count, N]. A model's own decisions count, where it has any."""
        stored = (read_cached(self._file(option, n)) for n in range(count))
        return np.stack(
            [
                (each["decisions"] != labels).astype(float)
                if "decisions" in each
                else errors_of(each["outputs"], labels, has_classes)
                for each in stored
            ]
        )

    def train(self, counts: Mapping[Option, int], run: RunTasks) -> None:
        """Trains those of each option's first models that the folder lacks."""
        files = {(o, n): self._file(o, n) for o, count in counts.items() for n in range(count)}
        tasks: list[Callable[[Path], None]] = [
            partial(
                _fit,
                self.trainer.with_settings(o.settings),
                self.design,
                self._own_seed,
                n,
                self.candidates.fingerprint,
                file.name,
            )
            for (o, n), file in files.items()
            if not read_cached(file)
        ]
        if tasks:
            run("Trials", tasks, 1)
        for (option, _), file in files.items():
            if reason := read_arrays(file, "no array")[1].get("failure"):
                self.failures[option] = reason

    def files_of(self, options: Iterable[Option], count: int) -> set[Path]:
        return {self._file(option, index) for option in options for index in range(count)}

    @property
    def _own_seed(self) -> int:
        return int(rng_for(self.seed, "harden", "trials").integers(2**62))

    def _file(self, option: Option, index: int) -> Path:
        recipe = self.trainer.with_settings(option.settings).recipe_for(self.candidates)
        made_from = self.candidates.fingerprint, recipe.model_dump(), vars(self.design), self.seed
        return self.folder / "outputs" / f"{digest(*made_from, index)}.safetensors"


@lru_cache(maxsize=1)
def _candidates(folder: Path, fingerprint: str) -> Dataset:
    return load_data(folder / CANDIDATES_FILE)


def _fit(
    trainer: Trainer, design: Design, seed: int, index: int, records: str, name: str, folder: Path
) -> None:
    """Trains one model, in a worker. A failure is stored without arrays, so it is tried again."""
    candidates, trainer = _candidates(folder, records), trainer.with_copies(folder / LIKE_FOLDER)
    rows, random = design.trained(index, candidates, seed), rng_for(seed, "weights", index)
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
