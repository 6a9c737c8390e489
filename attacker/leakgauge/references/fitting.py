"""The training of one reference. This runs in a worker."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from leakgauge.references.folder import LIKE_FOLDER, ReferenceFolder
from leakgauge.references.local_pool import tick
from leakgauge.references.trainer_choice import Maker
from leakgauge_models.common import Array, digest, rng_for
from leakgauge_models.common.seeds import random_half
from leakgauge_models.common.storage import write_arrays
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ModelSpec
from leakgauge_models.tasks.signals import confidence_from_logits, loss_from_confidence
from leakgauge_models.training.recipe import Recipe
from leakgauge_models.training.trainers import keep_runtime

if TYPE_CHECKING:
    from leakgauge_models.networks.network import Network

_opened = lru_cache(maxsize=1)(ReferenceFolder)


def fit_reference(maker: Maker, index: int, path: Path) -> None:
    """References 2i and 2i + 1 train on the two halves of one split."""
    folder = _opened(path)
    candidates, seed, file = folder.candidates, folder.manifest.seed, folder.model_file(index)
    half = random_half(len(candidates), rng_for(seed, "reference", "split", index // 2))
    trained = ~half if index % 2 else half
    random, started = rng_for(seed, "reference", "weights", index), time.perf_counter()

    def save(write: Callable[..., None], signals: dict[str, Array], **metadata: str) -> None:
        write(
            file,
            {f"signals.{name}": array for name, array in {**signals, "trained": trained}.items()},
            made_from=digest(folder.manifest.made_from, index),
            seconds=f"{time.perf_counter() - started:.2f}",
            **metadata,
        )

    if isinstance(maker, Recipe):
        network, losses = _fit_network(maker, candidates.spec, candidates.take(trained), random)
        save(network.save, {"logits": network.logits_of(candidates), "epoch_losses": losses})
    else:
        if (copy := path / LIKE_FOLDER / maker.recipe.name).is_file():
            maker = replace(maker, source=str(copy))
        runtime = maker.fit(candidates.take(trained), int(random.integers(2**31)))
        model = maker.recipe.model_of(runtime, candidates)
        logits = np.concatenate([model.logits(batch) for batch in candidates.batches(8192)])
        save(write_arrays, {"logits": logits}, runtime=keep_runtime(model, file), columns="by name")
        tick()


def _fit_network(
    recipe: Recipe, spec: ModelSpec, data: Dataset, random: np.random.Generator
) -> tuple["Network", Array]:
    """With the loss of its own records after each epoch, [epochs, records]."""
    from leakgauge_models.training.loop import Snapshot, train

    epoch_losses = []

    def after_epoch(logits_of: Snapshot) -> None:
        confidence = confidence_from_logits(logits_of(data.x), data.y)
        epoch_losses.append(loss_from_confidence(confidence))
        tick()

    network = train(recipe, spec, data, random, after_epoch)
    return network, np.array(epoch_losses, np.float32)


def fit_auxiliary_model(index: int, path: Path) -> None:
    """A model that sees the auxiliary data alone, so that every candidate is OUT."""
    from leakgauge_models.training.loop import train

    folder = _opened(path)
    candidates, manifest = folder.candidates, folder.manifest
    assert folder.auxiliary is not None and isinstance(manifest.recipe, Recipe)
    random = rng_for(manifest.seed, "outsider", "weights", index)
    network = train(manifest.recipe, candidates.spec, folder.auxiliary, random, lambda _: tick())
    confidence = confidence_from_logits(network.logits_of(candidates), candidates.y)
    write_arrays(folder.auxiliary_model_file(index), {"losses": loss_from_confidence(confidence)})
