"""A TARGET folder: a model trained on a known part of the candidates."""

from contextlib import suppress
from pathlib import Path

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.ownership import contains, keep_private, require_absent
from leakgauge_models.common.seeds import random_half, rng_for
from leakgauge_models.common.storage import exclusive_lock, read_arrays
from leakgauge_models.data import TableOptions, load_data
from leakgauge_models.data.membership import members_among, read_membership
from leakgauge_models.training import Recipe, RecipeTrainer
from leakgauge_models.training import target_manifest as files
from leakgauge_models.training.target_folders import made_from, write_target
from leakgauge_models.training.target_manifest import MANIFEST_FILE, TargetManifest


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
    """Trains a target on a random half of the data, or on the members that `membership` lists.

    If `out` already holds that very target, nothing is trained.
    """
    candidates = load_data(data, table)
    RecipeTrainer(recipe).require_trainable(candidates)
    if membership is None:
        member = random_half(len(candidates), rng_for(seed, "target", "split"))
    else:
        truth = read_membership(membership, table.encoding if table else None)
        member = members_among(candidates.ids, truth, membership)
        if member.sum() < 2:
            raise LeakgaugeError(f"{membership} has fewer than 2 members to train on.")
    member_by_id = dict(zip(candidates.ids.tolist(), member.tolist(), strict=True))
    to_write = _files_to_write(out, recipe, member_by_id)
    busy = f"Another command is writing {out}. Wait for it, or choose another --out."
    with exclusive_lock(out / ".lock", busy):
        if overwrite or not (out / MANIFEST_FILE).exists():
            return write_target(candidates, member, recipe, seed, out, progress, to_write)
        stored = TargetManifest.read(out / MANIFEST_FILE)
        if stored.made_from != made_from(candidates, member, recipe, seed):
            raise LeakgaugeError(
                f"{out} holds another target. Choose another --out, or --overwrite."
            )
        keep_private((out / name for name in files.TARGET_FILES), out)
        return stored


def _files_to_write(out: Path, recipe: Recipe, truth: dict[str, bool]) -> set[str]:
    """Lists a target's files, but for those that are already right, whoever wrote them."""
    names = set(files.TARGET_FILES)
    with suppress(LeakgaugeError):
        if Recipe.read(out / files.RECIPE_FILE) == recipe:
            names.remove(files.RECIPE_FILE)
    with suppress(LeakgaugeError):
        if read_membership(out / files.TRUTH_FILE) == truth:
            names.remove(files.TRUTH_FILE)
    if not _was_written_by_train(out):
        require_absent((out / name for name in sorted(names)), "`leakgauge-service train`")
    return names


def _was_written_by_train(out: Path) -> bool:
    if contains(out / MANIFEST_FILE, b'"model_fingerprint"'):
        return True
    # The model is written first, so it also marks a folder whose training was interrupted.
    try:
        _, metadata = read_arrays(out / files.MODEL_FILE, "no array")
    except LeakgaugeError:
        return False
    return "spec" in metadata
