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
    """Trains on a random half, or on the members of `membership`. The same target is kept."""
    candidates = load_data(data, table)
    RecipeTrainer(recipe).require_trainable(candidates)
    if membership is None:
        member = random_half(len(candidates), rng_for(seed, "target", "split"))
    else:
        truth = read_membership(membership, table.encoding if table else None)
        member = members_among(candidates.ids, truth, membership)
        if member.sum() < 2:
            raise LeakgaugeError(f"{membership} has fewer than 2 members to train on.")
    to_write = _files_to_write(
        out, recipe, dict(zip(candidates.ids.tolist(), member.tolist(), strict=True))
    )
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
    """The files to write: all but those that already say the right thing, whoever wrote them."""
    names = set(files.TARGET_FILES)
    with suppress(LeakgaugeError):
        names -= {files.RECIPE_FILE} if Recipe.read(out / files.RECIPE_FILE) == recipe else set()
    with suppress(LeakgaugeError):
        names -= {files.TRUTH_FILE} if read_membership(out / files.TRUTH_FILE) == truth else set()
    # The model is written first, so it also marks a folder whose training was interrupted.
    is_ours = contains(out / MANIFEST_FILE, b'"model_fingerprint"')
    with suppress(LeakgaugeError):
        is_ours = is_ours or "spec" in read_arrays(out / files.MODEL_FILE, "no array")[1]
    if not is_ours:
        require_absent((out / name for name in sorted(names)), "`leakgauge-service train`")
    return names
