"""Trains a built-in network to be served, and writes its TARGET folder."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from leakgauge_models.common import Array, digest, progress_bar, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.data.membership import write_membership
from leakgauge_models.networks.network import Network
from leakgauge_models.training import target_manifest as files
from leakgauge_models.training.loop import Epoch, train
from leakgauge_models.training.noise import SecretNoise
from leakgauge_models.training.public_facts import public_spec, require_public_facts
from leakgauge_models.training.recipe import Recipe
from leakgauge_models.training.recipe_training import train_by_recipe
from leakgauge_models.training.target_manifest import MANIFEST_FILE, TargetManifest


def made_from(candidates: Dataset, member: Array, recipe: Recipe, seed: int) -> str:
    """Hashes all that decides a target, so that a stored one is known to be the one asked for."""
    fingerprint = digest(candidates.fingerprint, recipe.model_dump(), seed, member)
    if recipe.privacy:
        # A stored target that lacks these has a weaker guarantee, and must not pass for the same.
        return digest(fingerprint, "secret noise and public scales")
    return fingerprint


def write_target(
    candidates: Dataset,
    member: Array,
    recipe: Recipe,
    seed: int,
    out: Path,
    progress: bool,
    to_write: Collection[str] = files.TARGET_FILES,
) -> TargetManifest:
    """Trains on the candidates in the mask `member`, and writes the folder `out`.

    `to_write` may leave out the recipe and the list of members.
    """
    with progress_bar("Training the target", recipe.total_epochs, progress) as advance:
        network = train_target(candidates, member, recipe, seed, lambda _: advance(1))
    return save_target(network, candidates, member, recipe, seed, out, to_write)


def save_target(
    network: Network,
    candidates: Dataset,
    member: Array,
    recipe: Recipe,
    seed: int,
    out: Path,
    to_write: Collection[str] = files.TARGET_FILES,
) -> TargetManifest:
    """Writes the folder `out`, for a network that was trained on the candidates in `member`."""
    members = candidates.take(member)
    outputs = network.logits_of(candidates)
    task = network.spec.task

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


def train_target(
    candidates: Dataset,
    member: Array,
    recipe: Recipe,
    seed: int,
    after_epoch: Callable[[Epoch], None] = lambda _: None,
) -> Network:
    """Trains a network to be served, on the candidates in the mask `member`."""
    members = candidates.take(member)
    if recipe.privacy is None:
        random = rng_for(seed, "target", "weights")
        # A column's exact range would show the records at its ends.
        spec = public_spec(members) if recipe.distillation else candidates.spec
        return train_by_recipe(recipe, spec, members, random, after_epoch)
    require_public_facts(candidates, member)
    public = candidates.take(~member)
    random = np.random.default_rng()  # with no seed that could be guessed
    spec = public_spec(public)
    return train(recipe, spec, members, random, after_epoch, public=public, noise=SecretNoise())
