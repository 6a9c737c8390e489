"""Trains a built-in network by its whole recipe, with any distillation and curve."""

from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import nn

from leakgauge_models.common import rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.networks.network import Network
from leakgauge_models.runtimes.pytorch.last_layers import LinearLayer
from leakgauge_models.tasks import ModelSpec
from leakgauge_models.training.distillation import lessons
from leakgauge_models.training.loop import Epoch, train
from leakgauge_models.training.public_facts import Scales
from leakgauge_models.training.recipe import Recipe


def train_by_recipe(
    recipe: Recipe,
    spec: ModelSpec,
    members: Dataset,
    random: Generator,
    after_epoch: Callable[[Epoch], None] = lambda _: None,
    public: Dataset | None = None,
) -> Network:
    """Trains a network. `after_epoch` follows its teachers' epochs too. `public` is for DP-SGD."""
    if recipe.distillation:
        network = _student(recipe, spec, members, random, after_epoch)
    else:
        network = train(recipe, spec, members, random, after_epoch, public=public)
    if curve := recipe.curve:
        # Every built-in architecture ends in a linear layer.
        *_, last = (part for part in network.module.modules() if isinstance(part, nn.Linear))
        offsets = torch.tensor(curve.offsets_of(spec.classes))
        LinearLayer(last.weight, last.bias).fold_curve(curve.slope, offsets)
    return network


def _student(
    recipe: Recipe,
    spec: ModelSpec,
    members: Dataset,
    random: Generator,
    after_epoch: Callable[[Epoch], None],
) -> Network:
    assert recipe.distillation is not None

    def teach(data: Dataset, seed: int) -> Network:
        return train(recipe, spec, data, rng_for(seed), after_epoch)

    records, targets = lessons(members, teach, recipe.distillation, random)
    shorter = recipe.changed(epochs=recipe.student_epochs)
    # Exact scales would list a category that one member has, since new records inherit it.
    scales = Scales.coarse(members)
    return train(shorter, spec, records, random, after_epoch, targets, scales=scales)
