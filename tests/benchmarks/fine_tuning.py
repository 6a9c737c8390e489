"""Audits of pretrained networks that their owners fine-tuned, with cheap and with full references.

Fully tuned references are dear. So all the targets of a model train on random halves of one pool of
records, and share one set of them, whose time is counted for each. Times are those of one core.
"""

import os
import runpy
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import copytree, ignore_patterns
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.audits import preparing, runner
from leakgauge.references import ReferenceFolder, Workers
from leakgauge_models.data import load_data
from leakgauge_models.training.steps import has_bfloat16

RESNET, IMAGES, SIDE, EPOCHS = "timm/resnet18.a1_in1k", 1000, 64, 8
QUESTIONS, TEXT_RATE, TEXT_EPOCHS = 2000, 2e-4, 6
TARGETS, FULL_PAIRS = 3, 2
STUDY = Path(__file__).parents[2] / "studies" / "text_targets.py"
IS_MIXED = has_bfloat16(torch.device("cpu"))


def _fine_tune(data, folder, seed):
    """By a recipe that is not the one an audit assumes."""
    import timm

    torch.manual_seed(seed)
    model = timm.create_model(
        f"hf-hub:{RESNET}",
        pretrained=True,
        num_classes=len(data.classes),
        pretrained_cfg_overlay={"input_size": (3, SIDE, SIDE)},
    )
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([steps(Image.fromarray(image[0]).convert("RGB")) for image in data.x])
    adam, y = torch.optim.Adam(model.parameters(), 5e-4, fused=True), torch.tensor(data.y)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(32):
            adam.zero_grad()
            with torch.autocast("cpu", enabled=IS_MIXED):
                loss = torch.nn.functional.cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            adam.step()
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)


def image_target(folder, seed):
    """Trains a target, unless the folder has it, and gives the arguments of its audit."""
    place = folder / f"target-{seed}"
    files = {"members": place / "members.npz", "non_members": place / "non-members.npz"}
    if not (place / "model").exists():
        place.mkdir(parents=True, exist_ok=True)
        images = load_data("fashion-mnist").take(slice(IMAGES))
        images = replace(images, ids=np.array([f"r{number}" for number in range(IMAGES)]))
        member = np.random.default_rng(seed).permutation(IMAGES) < IMAGES // 2
        images.take(member).save(files["members"])
        images.take(~member).save(files["non_members"])
        _fine_tune(images.take(member), place / "model", seed)
    return {"model": place / "model", "base": RESNET, **files}


def text_target(folder, seed, banking77):
    """Trains a target, unless the folder has it, and gives the arguments of its audit."""
    study, place = runpy.run_path(str(STUDY)), folder / f"target-{seed}"
    if not (place / "model").exists():
        questions = study["questions"](banking77, QUESTIONS)
        study["train_target"](questions, place, seed, TEXT_RATE, TEXT_EPOCHS, 16, bfloat16=IS_MIXED)
    return {
        "model": place / "model",
        "base": study["ENCODER"],
        "members": place / "members.jsonl",
        "non_members": place / "non-members.jsonl",
        "input": "text",
    }


def _core_seconds():
    return sum(os.times()[:4])  # with those of the processes that have ended


def _in_order_of_ids(records_for, *arguments):
    """Gives every target the pool in one order, so that they can share references."""
    records, description = records_for(*arguments)
    return records.take(np.argsort(records.candidates.ids)), description


class _SharedReferences:
    """Takes the place of an audit's training, so that only the first audit trains."""

    def __init__(self, folder):
        self._train = runner.train_references
        self._folder = folder
        self._seconds_file = folder / "seconds.txt"

    @property
    def seconds(self):
        return float(self._seconds_file.read_text()) if self._seconds_file.exists() else 0

    def __call__(self, setup, plan, workers):
        if not self._seconds_file.exists():
            started = _core_seconds()
            self._train(
                replace(setup, options=replace(setup.options, out=self._folder)), plan, workers
            )
            self._seconds_file.write_text(str(_core_seconds() - started))
        own = setup.options.out / "references"
        # The audit reads only their stored outputs.
        copytree(self._folder / "references", own, ignore=ignore_patterns("*.textmodel"))
        references = ReferenceFolder(own)
        assert references.manifest.data_fingerprint == setup.records.candidates.fingerprint
        return references


class Result(NamedTuple):
    members: float  # as the audit's finding has them
    without_scorer: float  # the most that any run but the calibrated scorer identified
    seconds: float

    def __str__(self):
        return (
            f"{self.members:.0f} members ({self.without_scorer:.0f} without the calibrated scorer) "
            f"in {self.seconds:.0f} s"
        )


def audited(target, out, **given):
    in_order = partial(_in_order_of_ids, preparing.records_for)
    started = _core_seconds()
    with patch.object(preparing, "records_for", in_order):
        figures = leakgauge.audit(**target, out=out, workers=1, **given).figures
    runs = [run for run in figures["runs"] if not run["knows_part_of_training_set"]]
    judged = [run["at_finding_threshold"] for run in runs]
    without = max((run["identified"] for run in judged if run["beats_chance"]), default=0)
    result = Result(figures["finding"]["identified"], without, _core_seconds() - started)
    print(f"  {figures['references']['made_by']}: {figures['severity']}.", flush=True)
    return result


def audited_in_full(target, out, shared, **given):
    """Audits with the references in the folder `shared`, and counts their time as its own."""
    training = _SharedReferences(shared)
    spent_earlier = training.seconds
    with (
        patch.object(runner, "train_references", training),
        patch.object(runner, "starting_workers", lambda _: nullcontext(Workers(1))),
    ):
        result = audited(target, out, pairs=FULL_PAIRS, **given)
    return result._replace(seconds=result.seconds + spent_earlier)


def _compare(folder, target_of, full_options):
    """Compares an audit that has heads with one that has fully tuned references."""
    cheap, full = [], []
    for seed in range(TARGETS):
        target = target_of(folder, seed)
        cheap.append(audited(target, folder / f"heads-{seed}", model_options={"tune": "head"}))
        full.append(
            audited_in_full(target, folder / f"full-{seed}", folder / "full", **full_options)
        )
        print(f"Target {seed}. Heads: {cheap[-1]}. Fully tuned: {full[-1]}.", flush=True)
    ours, theirs = Result(*np.mean(cheap, axis=0)), Result(*np.mean(full, axis=0))
    print(
        f"Mean. Heads: {ours}. Fully tuned: {theirs}, of which "
        f"{_SharedReferences(folder / 'full').seconds:.0f} s for the references. That is "
        f"{ours.members / theirs.members:.2f} of the members, in "
        f"{ours.seconds / theirs.seconds:.2f} of the time."
    )


def resnet18(folder, options):
    _compare(folder / "resnet18", image_target, {"model_options": {"tune": "all"}})


def banking77(folder, options):
    """The fully tuned references are told the owner's rate and epochs."""
    if options.banking77 is None:
        raise LeakgaugeError("Give the folder with Banking77's train.csv as --banking77.")
    recipe = {"epochs": TEXT_EPOCHS, "model_options": {"learning_rate": TEXT_RATE}}
    _compare(folder / "banking77", partial(text_target, banking77=options.banking77), recipe)
