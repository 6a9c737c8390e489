"""Trains models with canaries, as the owner's model was trained and as the new one was."""

from pathlib import Path

import numpy as np

from leakgauge.references import Workers
from leakgauge.references.folder import CANDIDATES_FILE
from leakgauge.remedies.canaries import (
    CANARY_MODELS,
    KINDS,
    CanaryDesign,
    planned_canaries,
    with_canaries,
)
from leakgauge.remedies.canary_findings import CanaryFindings, Exposure, exposure_of
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.plan import HardenPlan
from leakgauge.remedies.trials import Trials, stored_files
from leakgauge_models.common import rng_for, say
from leakgauge_models.common.ownership import remove_files
from leakgauge_models.tasks import Disclosure, Task


def try_canaries(folder: Path, plan: HardenPlan, chosen: Option | None) -> CanaryFindings:
    """Attacks the canaries of both trainers. The models that `folder` has already are kept."""
    setup, trainer = plan.audit.setup, plan.trainer
    options, records = setup.options, setup.records
    design = planned_canaries(setup, plan.most_canaries)
    if chosen is None or not design.count:
        remove_files([*stored_files(folder), folder / CANDIDATES_FILE], folder)
        if chosen is None:
            return CanaryFindings(reason="no model was written")
        if plan.most_canaries == 0:
            return CanaryFindings(reason="--canaries is 0")
        return CanaryFindings(reason="none can be made from these records")

    task = setup.description.spec.task
    random = rng_for(options.seed, "harden", "canaries")
    data = with_canaries(records.candidates, records.member, design, task, random)
    data.save(folder / CANDIDATES_FILE)
    trials = Trials(folder, data, trainer, design, options.seed)
    both = [UNCHANGED, chosen]
    remove_files(set(stored_files(folder)) - trials.files_of(both, CANARY_MODELS), folder)

    say(f"Training with {design.count:,} canaries.", options.progress)
    workers = Workers(options.workers, options.cluster, options.progress, trainer.uses_gpu)
    files = sorted({*trainer.files, *chosen.applied_to(trainer).files})
    with workers.started(folder, len(both) * CANARY_MODELS, files) as run_tasks:
        trials.train(dict.fromkeys(both, CANARY_MODELS), run_tasks)
    if trials.failures:
        # A library's error may quote a record, so it goes only to the owner's terminal.
        say(f"That failed. {next(iter(trials.failures.values()))}", options.progress)
        return CanaryFindings(reason="the models could not be trained with them")
    before, after = (exposures(trials, design, option, task, options.fpr) for option in both)
    return CanaryFindings(count=design.count, before=before, after=after)


def exposures(
    trials: Trials, design: CanaryDesign, option: Option, task: Task, aim: float
) -> tuple[Exposure, ...]:
    """Measures each kind of canary in an option's trial models."""
    task, labels = trials.task_and_labels(task)
    exact, random = Disclosure(), rng_for(trials.seed, "harden", "canaries", "ties")
    replies = (task.disclose(each, exact, random) for each in trials.outputs(option, CANARY_MODELS))
    signals = np.stack([task.signal(reply, labels, exact) for reply in replies])
    limit = task.signal_limit(signals, exact)
    signals = signals.clip(-limit, limit)
    trained = np.stack([trials.trained(index) for index in range(CANARY_MODELS)])
    found = []
    for kind in KINDS:
        rows = design.rows_of(kind)
        found.append(exposure_of(kind, signals[:, rows], trained[:, rows], task, aim, random))
    return tuple(found)
