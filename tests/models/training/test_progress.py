"""A trainer that runs its own loop reports progress within one model."""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import text_models
from helpers import opened, records
from leakgauge_models.common import rng_for
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training.fine_tuning import FineTuner
from leakgauge_models.training.own_modules import ModuleTrainer


def fine_tuner(folder):
    tokenizer = text_models.tokenizer_that_adds("<s> $A")
    base = text_models.saved(folder, text_models.language_model(), tokenizer)
    data = text_models.dataset(text_models.sentences(16, 1))
    return FineTuner.of(str(base), ModelOptions(), 2), data


def module_trainer(folder):
    data = records(rng_for(0).normal(size=(128, 3)), np.arange(128) % 2)
    module = nn.Linear(3, 2)
    return ModuleTrainer.of(opened(module, data), module, ModelOptions(), data, 2, folder), data


def updates_before_each_step(trainer, data):
    """Trains a model, and notes how many updates it has had whenever it reports a step."""
    updates, seen = [], []
    with register_optimizer_step_post_hook(lambda *_: updates.append(1)):
        trainer.fit(data, np.ones(len(data), bool), rng_for(0), lambda: seen.append(len(updates)))
    return seen


@pytest.mark.parametrize("make", [fine_tuner, module_trainer])
def test_steps_follow_the_batches_and_are_all_taken_after_an_early_stop(make, tmp_path):
    trainer, data = make(tmp_path)
    assert updates_before_each_step(trainer, data) == [1] * 25 + [2] * 25 + [3] * 25 + [4] * 25
    stops_early = replace(trainer, goal=1e9)
    assert updates_before_each_step(stops_early, data) == [1] * 25 + [2] * 75
