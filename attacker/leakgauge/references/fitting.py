"""The training of one reference. This runs in a worker."""

import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from leakgauge.references.folder import LIKE_FOLDER, ReferenceFolder
from leakgauge.references.local_pool import tick
from leakgauge_models.common import digest, rng_for
from leakgauge_models.common.storage import write_arrays
from leakgauge_models.tasks import task_of
from leakgauge_models.training.base import Trainer
from leakgauge_models.training.recipe import Recipe

_opened = lru_cache(maxsize=1)(ReferenceFolder)


def fit_reference(trainer: Trainer, index: int, path: Path) -> None:
    """Trains the reference of this index, and stores it in the REFS folder at `path`."""
    folder, started = _opened(path), time.perf_counter()
    candidates, manifest = folder.candidates, folder.manifest
    if (copy := path / LIKE_FOLDER / Path(trainer.source).name).is_file():
        trainer = replace(trainer, source=str(copy))
    rows = manifest.design.trained(index, len(candidates), manifest.seed)
    made = trainer.fit(
        candidates, rows, rng_for(manifest.seed, "reference", "weights", index), tick
    )
    made.save(
        folder.model_file(index),
        {f"signals.{name}": array for name, array in {**made.signals, "trained": rows}.items()},
        made_from=digest(manifest.made_from, index),
        seconds=f"{time.perf_counter() - started:.2f}",
    )


def fit_auxiliary_model(recipe: Recipe, index: int, path: Path) -> None:
    """Trains a model on the auxiliary data alone, and stores its losses on the candidates."""
    from leakgauge_models.training.loop import train

    candidates, auxiliary = (folder := _opened(path)).candidates, folder.auxiliary
    assert auxiliary is not None
    random = rng_for(folder.manifest.seed, "outsider", "weights", index)
    network = train(recipe, candidates.spec, auxiliary, random, lambda _: tick())
    losses = task_of(network.spec).exact_loss(network.logits_of(candidates), candidates.y)
    write_arrays(folder.auxiliary_model_file(index), {"losses": losses})
