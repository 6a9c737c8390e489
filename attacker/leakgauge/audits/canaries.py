"""Tests a trainer's claim of differential privacy, with records that are made to be memorised."""

from dataclasses import replace

import numpy as np

from leakgauge.audits.records import Records
from leakgauge.evaluation.one_run import Guesses, best_guesses
from leakgauge_models.common import Settings, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import task_of
from leakgauge_models.training import Trainer
from leakgauge_models.training.privacy import USUAL_DELTA, Privacy

USUAL_CANARIES, MIN_CANARIES, MAX_CANARIES = 1000, 20, 100_000


class Guarantee(Settings):
    """The ε that was claimed, if any, beside the lower bounds that were measured."""

    claimed_epsilon: float | None
    delta: float
    lower_bound: float | None  # from canaries, which test the training
    records_bound: float | None  # from the members that the audit identified in this model
    violated: bool
    canaries: int
    guesses: int
    right: int

    @classmethod
    def of(
        cls,
        claim: Privacy | None,
        canaries: int,
        guesses: Guesses | None,
        records_bound: float | None,
    ) -> "Guarantee":
        bounds = guesses.bound if guesses else None, records_bound
        return cls(
            claimed_epsilon=claim.epsilon if claim else None,
            delta=delta_of(claim),
            lower_bound=bounds[0],
            records_bound=records_bound,
            violated=claim is not None and any((each or 0) > claim.epsilon for each in bounds),
            canaries=canaries,
            guesses=guesses.made if guesses else 0,
            right=guesses.right if guesses else 0,
        )


def delta_of(claim: Privacy | None) -> float:
    return claim.delta if claim else USUAL_DELTA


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
    task = task_of(data.spec if has_classes else data.spec.changed(classes=()))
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
