"""Trains a built-in network to be served, and writes its TARGET folder."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from leakgauge_models.common import Array, digest, progress_bar, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.data.membership import write_membership
from leakgauge_models.tasks import task_of
from leakgauge_models.training import target_manifest as files
from leakgauge_models.training.loop import train
from leakgauge_models.training.recipe import Recipe
from leakgauge_models.training.target_manifest import MANIFEST_FILE, TargetManifest


def made_from(candidates: Dataset, member: Array, recipe: Recipe, seed: int) -> str:
    return digest(candidates.fingerprint, recipe.model_dump(), seed, member)


def write_target(
    candidates: Dataset,
    member: Array,
    recipe: Recipe,
    seed: int,
    out: Path,
    progress: bool,
    to_write: Collection[str] = files.TARGET_FILES,
) -> TargetManifest:
    # DP-SGD's noise protects nobody from an attacker who can guess its seed.
    random = np.random.default_rng() if recipe.privacy else rng_for(seed, "target", "weights")
    members = candidates.take(member)
    with progress_bar("Training the target", recipe.epochs, progress) as advance:
        given = recipe, candidates.spec, members, random
        network = train(*given, lambda _: advance(1), candidates=candidates)
    outputs, task = network.logits_of(candidates), task_of(network.spec)

    def accuracy(rows: Array) -> float:
        return task.accuracy(outputs[rows], candidates.y[rows])

    manifest = TargetManifest(
        made_from=made_from(candidates, member, recipe, seed),
        data_fingerprint=candidates.fingerprint,
        model_fingerprint=network.fingerprint,
        seed=seed,
        members=len(members),
        non_members=len(candidates) - len(members),
        member_accuracy=accuracy(member),
        non_member_accuracy=None if member.all() else accuracy(~member),
    )
    # The manifest goes first and comes back last: with it, the folder is whole.
    (out / MANIFEST_FILE).unlink(missing_ok=True)
    network.save(out / files.MODEL_FILE)
    members.save(out / files.MEMBERS_FILE)
    if files.RECIPE_FILE in to_write:
        recipe.write(out / files.RECIPE_FILE)
    if files.TRUTH_FILE in to_write:
        write_membership(out / files.TRUTH_FILE, candidates.ids, member)
    manifest.write(out / MANIFEST_FILE)
    return manifest
