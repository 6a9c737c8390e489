"""A built-in network that is trained again. Importing this module imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from leakgauge.retraining.members import Reader
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.networks.network import Network
from leakgauge_models.training import Recipe
from leakgauge_models.training.loop import train
from leakgauge_models.training.noise import SecretNoise
from leakgauge_models.training.public_facts import Scales
from leakgauge_models.training.target_folders import save_target, train_target
from leakgauge_models.training.target_manifest import RECIPE_FILE, model_file


@dataclass(frozen=True)
class RetrainedNetwork:
    """A trained network. Like any model that a trainer returns, it can be called on `x`."""

    network: Network
    recipe: Recipe
    seed: int
    reader: Reader

    @classmethod
    def trained(
        cls, recipe: Recipe, records: Dataset, seed: int, hardened: Path, reader: Reader
    ) -> Self:
        """Trains a network to take the place of the one in the TARGET folder `hardened`."""
        like = Network.load(model_file(hardened))
        records = records.shaped_for(like.spec, "The model")
        if recipe.privacy is None:
            network = train_target(records, np.ones(len(records), bool), recipe, seed)
            return cls(network, recipe, seed, reader)
        if Recipe.read(hardened / RECIPE_FILE).privacy is None:
            raise LeakgaugeError(
                f"{hardened} was not trained by DP-SGD, so its scales are those of its members. "
                "Run harden with --epsilon."
            )
        # Its scales, ranges, categories and classes are public, and these records' are not.
        records = records.labelled_as(like.spec.classes, "the model's")
        unseeded = np.random.default_rng()
        network = train(
            recipe, like.spec, records, unseeded, scales=_scales_of(like), noise=SecretNoise()
        )
        return cls(network, recipe, seed, reader)

    def __call__(self, x: Any) -> Array:
        """Gives the logits [rows, classes]."""
        spec = self.network.spec
        records = self.reader.records(x, np.full(len(x), spec.classes[0]), None)
        return self.network.logits_of(records.shaped_for(spec, "The model"))

    def save(self, members: Dataset, folder: Path) -> None:
        """Writes a TARGET folder."""
        spec = self.network.spec
        members = members.shaped_for(spec, "The model").labelled_as(spec.classes, "the model's")
        everyone = np.ones(len(members), bool)
        save_target(self.network, members, everyone, self.recipe, self.seed, folder)


def _scales_of(network: Network) -> Scales:
    mean, deviation = network.module.mean.cpu(), network.module.deviation.cpu()
    return Scales(network.encoder, mean.numpy().ravel(), deviation.numpy().ravel())
