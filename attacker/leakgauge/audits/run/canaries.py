"""Tests a trainer's claim of differential privacy, with records that are made to be memorised."""

from dataclasses import replace

import numpy as np

from leakgauge.audits.read.records import Records
from leakgauge.evaluation.one_run import Guesses, best_guesses
from leakgauge_models.common import Array, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Task
from leakgauge_models.training import Trainer


def guess_canaries(
    trainer: Trainer, records: Records, task: Task, count: int, delta: float, seed: int
) -> Guesses:
    """Trains on the members and on each canary by a fair coin, and guesses which were in."""
    random = rng_for(seed, "canaries")
    members = records.candidates.take(records.member)
    data = _with_canaries(members, records.candidates.take(~records.member), count, random)
    is_included = random.random(count) < 0.5
    data_task = data.spec.with_task(task).task
    labels = data_task.labels(data, "the model's")

    def canary_losses(purpose: str, trained_canaries: Array) -> Array:
        rows = np.r_[np.ones(len(members), bool), trained_canaries]
        model = trainer.fit(data, rows, rng_for(seed, "canaries", purpose), lambda: None)
        return data_task.exact_loss(model.signals["logits"], labels)[len(members) :]

    with_canaries = canary_losses("with", is_included)
    # A second model, which saw no canary, shows how hard each one is anyway.
    without_canaries = canary_losses("without", np.zeros(count, bool))
    return best_guesses(without_canaries - with_canaries, is_included, delta)


def _with_canaries(
    members: Dataset, others: Dataset, count: int, random: np.random.Generator
) -> Dataset:
    """Gives the members, and then inputs that are made up from `others` and labelled by lot."""
    inputs = others.kind.canaries(others, count, random)
    labels = random.choice(np.unique(members.y), count)
    x, y = np.concatenate([members.inputs(), inputs]), np.r_[members.y, labels]
    return replace(members, x=x, y=y, ids=np.arange(len(x)).astype(str), persons=None)
