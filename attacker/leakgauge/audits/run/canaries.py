"""Tests a trainer's claim of differential privacy, with records that are made to be memorised."""

from dataclasses import replace

import numpy as np

from leakgauge.audits.read.records import Records
from leakgauge.evaluation.one_run import Guesses, best_guesses
from leakgauge_models.common import rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.training import Trainer

USUAL_CANARIES, MIN_CANARIES, MAX_CANARIES = 1000, 20, 100_000


def guess_canaries(
    trainer: Trainer,
    records: Records,
    has_classes: bool,
    count: int,
    delta: float,
    seed: int,
) -> Guesses:
    """Trains on the members and on each canary by a fair coin, and guesses which were in."""
    random, members = rng_for(seed, "canaries"), records.candidates.take(records.member)
    data = _with_canaries(members, records.candidates.take(~records.member), count, random)
    task = (data.spec if has_classes else data.spec.changed(classes=())).task
    labels, included, losses = task.labels(data, "the model's"), random.random(count) < 0.5, []
    # A second model, which saw no canary, shows how hard each one is anyway.
    for name, canaries in (("with", included), ("without", np.zeros(count, bool))):
        rows = np.r_[np.ones(len(members), bool), canaries]
        made = trainer.fit(data, rows, rng_for(seed, "canaries", name), lambda: None)
        losses.append(task.exact_loss(made.signals["logits"], labels)[len(members) :])
    return best_guesses(losses[1] - losses[0], included, delta)


def _with_canaries(
    members: Dataset, others: Dataset, count: int, random: np.random.Generator
) -> Dataset:
    """The members, and then inputs that are made up from `others` and labelled by lot."""
    made = others.kind.canaries(others, count, random)
    x, labels = np.concatenate([members.inputs(), made]), random.choice(np.unique(members.y), count)
    ids = np.arange(len(x)).astype(str)
    return replace(members, x=x, y=np.r_[members.y, labels], ids=ids, persons=None)
