"""Cheap references for a fine-tuned classifier: small heads on the features of its frozen base."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from leakgauge_models.common import Array, digest, progress_bar, read_arrays, write_arrays
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.data import Dataset
from leakgauge_models.training.base import Trained, Trainer
from leakgauge_models.training.external_recipe import ExternalRecipe
from leakgauge_models.training.progress import Step

if TYPE_CHECKING:  # which a worker has no need to import
    from leakgauge_models.training.frozen_bases import FrozenBase

_COMPONENTS = 256
_FITTED_RECORDS = 2048  # on which the principal components are found
_RECORDS_AT_ONCE = 256
_HIDDEN_UNITS = 512
_RATE = 0.001
_BATCH = 64
_MAX_EPOCHS = 60
_FEWEST_MAX_STEPS = 1000  # since the epochs of a small data set are short
_CHECKED_ROWS = 500
_STEPS_A_CHECK = 8
_TRIAL_RECORDS = 32


@dataclass(frozen=True)
class HeadTrainer(Trainer):
    """Trains a network with one hidden layer, until it fits its records as the model fits its own.

    The base runs once on each candidate, and `source` is the file that keeps those features. A
    head cannot answer other inputs without the base, so only its outputs are stored.
    """

    fully_tuned: ExternalRecipe  # of the references that these stand in for
    base_name: str
    goal: float  # the training loss at which to stop
    base: "FrozenBase | None"  # None in a worker

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the base behind, since a worker needs only its features."""
        return vars(self) | {"base": None}

    def __str__(self) -> str:
        return f"that train only a head on the frozen features of {self.base_name}"

    @property
    def assumptions(self) -> list[str]:
        return [
            "To save time, the references were not fine-tuned. Each is a head, which is a small "
            f"network with one hidden layer, on what {self.base_name} computes of a record at "
            f"several depths. It was trained until its loss fell to the model's own "
            f"({self.goal:g}), or it reached a limit on its steps."
        ]

    @property
    def uses_gpu(self) -> bool:
        return False

    def recipe_for(self, candidates: Dataset) -> ExternalRecipe:
        depends_on = digest(self.fully_tuned.depends_on, "a head on frozen features")
        return self.fully_tuned.changed(depends_on=depends_on)

    def do_shared_work(self, candidates: Dataset, progress: bool = False) -> None:
        if self.base is not None and not Path(self.source).exists():
            features = _features_of(self.base, candidates, progress)
            write_arrays(Path(self.source), {"features": features})

    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        self.do_shared_work(candidates)
        features = torch.tensor(read_arrays(Path(self.source))[0]["features"])
        labels, trained = torch.tensor(candidates.y).long(), torch.tensor(rows)
        with preserving_generators(int(random.integers(2**31))):
            head = self._trained_head(features[trained], labels[trained], len(candidates.classes))
        with torch.no_grad():
            logits = head(features).numpy()
        step()

        def save(file: Path, arrays: Mapping[str, Array], **metadata: str) -> None:
            write_arrays(file, arrays, **metadata)

        return Trained({"logits": logits}, save)

    def shared_seconds(self, candidates: Dataset) -> float:
        assert self.base is not None
        few = candidates.take(slice(_TRIAL_RECORDS))
        started = time.perf_counter()
        self.base.features(few)
        return (time.perf_counter() - started) * len(candidates) / len(few)

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        """Times a head on random features, which it takes about as long to fit."""
        labels = torch.tensor(sample.y).long()
        started = time.perf_counter()
        with preserving_generators(0):
            features = torch.randn(len(sample), _COMPONENTS)
            self._trained_head(features, labels, len(candidates.classes))
        return time.perf_counter() - started, 0.0

    @torch.enable_grad()
    def _trained_head(self, features: Tensor, labels: Tensor, classes: int) -> nn.Module:
        head = nn.Sequential(
            nn.Linear(features.shape[1], _HIDDEN_UNITS),
            nn.ReLU(),
            nn.Linear(_HIDDEN_UNITS, classes),
        )
        optimiser = torch.optim.AdamW(head.parameters(), _RATE, fused=True)

        def loss_on(rows: Tensor | slice) -> Tensor:
            return nn.functional.cross_entropy(head(features[rows]), labels[rows])

        max_steps = max(_FEWEST_MAX_STEPS, _MAX_EPOCHS * math.ceil(len(labels) / _BATCH))
        for done, rows in enumerate(islice(_batches(len(labels)), max_steps), start=1):
            optimiser.zero_grad()
            loss_on(rows).backward()
            optimiser.step()
            # A head that stopped within its first epoch would not have seen all its records.
            is_time_to_check = done % _STEPS_A_CHECK == 0 and done * _BATCH >= len(labels)
            if is_time_to_check and loss_on(slice(_CHECKED_ROWS)) <= self.goal:
                break
        return head


def _batches(records: int) -> Iterator[Tensor]:
    """Yields the rows of each batch, epoch after epoch."""
    while True:
        yield from torch.randperm(records).split(_BATCH)


def _features_of(base: "FrozenBase", candidates: Dataset, progress: bool) -> Array:
    """Runs the base on the candidates, and reduces its features to [N, components]."""

    def parts() -> Iterator[list[Array]]:
        with progress_bar("Running the base model", len(candidates), progress) as advance:
            for start in range(0, len(candidates), _RECORDS_AT_ONCE):
                part = candidates.take(slice(start, start + _RECORDS_AT_ONCE))
                yield base.features(part)
                advance(len(part))

    # The rest are reduced as they come, since all the raw features might not fit in memory.
    remaining = parts()
    first = list(islice(remaining, _FITTED_RECORDS // _RECORDS_AT_ONCE))
    reduction = _Reduction([np.concatenate(depth) for depth in zip(*first, strict=True)])
    return np.concatenate([*map(reduction.apply, first), *map(reduction.apply, remaining)])


class _Reduction:
    """Standardises features, weighs each depth alike, and keeps the principal components.

    It sees no label and no membership, so all the references can share it.
    """

    def __init__(self, depths: list[Array]) -> None:
        from sklearn.decomposition import PCA

        self._scales = np.concatenate([_scales_of(depth) for depth in depths])
        sample = np.hstack(depths) * self._scales
        components = min(_COMPONENTS, *sample.shape)
        self._pca = PCA(components, svd_solver="randomized", iterated_power=2, random_state=0)
        self._pca.fit(sample)

    def apply(self, depths: list[Array]) -> Array:
        """Returns components whose variances sum to _COMPONENTS, which _RATE is chosen for."""
        components = self._pca.transform(np.hstack(depths) * self._scales)
        scale = np.sqrt(_COMPONENTS / self._pca.explained_variance_.sum())
        return np.asarray(components * scale, np.float32)


def _scales_of(features: Array) -> Array:
    """Returns factors that make the columns' variances about equal, and their sum about 1."""
    deviations = features.std(axis=0)
    # The floor keeps a unit that hardly ever fires from counting as much as the others.
    floor = 0.1 * deviations.mean() + 1e-12
    return np.asarray(1 / (deviations + floor) / math.sqrt(len(deviations)))
