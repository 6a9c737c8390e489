"""A TARGET folder: a model trained on a known part of the candidates."""

from pathlib import Path

from leakgauge_models.console import progress_bar
from leakgauge_models.data import load_data
from leakgauge_models.data.table_options import TableOptions
from leakgauge_models.errors import LeakgaugeError
from leakgauge_models.membership import members_among, read_membership, write_membership
from leakgauge_models.recipe import Recipe
from leakgauge_models.seeds import random_half, stream
from leakgauge_models.storage import digest
from leakgauge_models.target_manifest import MANIFEST_FILE, MEMBERS_FILE, MODEL_FILE, TargetManifest
from leakgauge_models.training import train


def train_target(
    data: str,
    recipe: Recipe,
    out: Path,
    seed: int = 0,
    membership: Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
    table: TableOptions | None = None,
) -> TargetManifest:
    """Train on a random half, or on the members of `membership`. The same target is kept."""
    candidates = load_data(data, table)
    candidates.require_trainable(recipe)
    if membership is None:
        member = random_half(len(candidates), stream(seed, "target", "split"))
    else:
        member = members_among(candidates.ids, read_membership(membership), membership)
        if member.sum() < 2:
            raise LeakgaugeError(f"{membership} has fewer than 2 members to train on.")
    made_from = digest(candidates.fingerprint, recipe.model_dump(), seed, member)
    if (out / MANIFEST_FILE).exists() and not overwrite:
        stored = TargetManifest.read(out / MANIFEST_FILE)
        if stored.made_from == made_from:
            return stored
        raise LeakgaugeError(f"{out} holds another target. Choose another --out, or --overwrite.")
    out.mkdir(parents=True, exist_ok=True)

    members, random = candidates.take(member), stream(seed, "target", "weights")
    with progress_bar("Training the target", recipe.epochs, progress) as advance:
        network = train(recipe, candidates.spec, members, random, lambda _: advance(1))
    correct = network.logits_of(candidates).argmax(axis=1) == candidates.y
    manifest = TargetManifest(
        made_from=made_from,
        data_fingerprint=candidates.fingerprint,
        model_fingerprint=network.fingerprint,
        seed=seed,
        members=len(members),
        non_members=len(candidates) - len(members),
        member_accuracy=correct[member].mean(),
        non_member_accuracy=None if member.all() else correct[~member].mean(),
    )
    # The manifest goes first and comes back last: with it, the folder is whole.
    (out / MANIFEST_FILE).unlink(missing_ok=True)
    network.save(out / MODEL_FILE)
    members.save(out / MEMBERS_FILE)
    recipe.write(out / "recipe.json")
    write_membership(out / "membership.csv", candidates.ids, member)
    manifest.write(out / MANIFEST_FILE)
    return manifest
