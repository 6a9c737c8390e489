"""Reads the references that `leakgauge rank` or an audit stored. It loads none of their models."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from leakgauge_models.common import Array, LeakgaugeError, Settings, digest, read_arrays, rng_for
from leakgauge_models.common.storage import DamagedFile
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.tasks import Disclosure, Task
from leakgauge_models.training import ExternalRecipe
from leakgauge_models.training.references_manifest import (
    CANDIDATES_FILE,
    MANIFEST_FILE,
    StoredManifest,
    reference_file,
    round_size_for,
    stored_spec,
)

_IN_AN_AUDIT = "references"
_AUDITS_REPORT = "report.json"
_RUN_AGAIN = "Run the `leakgauge audit` or `leakgauge rank` that made it again."


class _PartOfReport(Settings):
    """Some keys of an audit's report.json. Those with defaults are missing from older files."""

    model_config = ConfigDict(extra="ignore")


class _Share(_PartOfReport):
    value: float | None
    low: float | None


class Finding(_PartOfReport):
    """The share of the members that an audit identified, at the false-positive rate `aim`."""

    tpr: _Share
    aim: float = 1.0  # where it is not known, nothing follows from the share


class _Fit(_PartOfReport):
    fits: bool


class _ReferencesOfReport(_PartOfReport):
    matched: bool  # whether they were trained as the model was
    fit: _Fit | None = None  # for others, whether they answer as it does


class _Checks(_PartOfReport):
    records_in_both: int = 0  # non-members that are copies of a member


class AuditSummary(_PartOfReport):
    """What an audit says of its references, of its attack, and of the size of the training set."""

    references: _ReferencesOfReport
    finding: Finding | None
    # Both count persons, where the candidates have them.
    members: int
    non_members: int
    recipe_audit: object = None  # where it is set, the model trained on the non-members too
    checks: _Checks = _Checks()


@dataclass(frozen=True)
class StoredReferences:
    """Each reference's signal for each candidate. The arrays are [references, N], but `rounds`."""

    candidates: Dataset
    task: Task
    signals: Array
    trained: Array
    rounds: Array  # [references]. In each round, every candidate is both IN and OUT
    were_chosen_by_replies: bool  # whether an audit picked their family to suit the model
    audit: AuditSummary | None  # where they are an audit's


def read_references(folder: Path) -> StoredReferences:
    """Opens a REFS folder, or the one inside an audit's folder."""
    audit = None
    if not (folder / MANIFEST_FILE).is_file():
        audit = _report_of_audit(folder)
        folder = folder / _IN_AN_AUDIT
    manifest = StoredManifest.read(folder / MANIFEST_FILE)
    round_size = round_size_for(manifest.share or 0.5)
    round_count = 2 * manifest.pairs // round_size
    if round_count < 2:
        raise LeakgaugeError(
            f"{folder} has too few references. Make them again with --pairs {round_size} or more."
        )
    candidates = load_data(folder / CANDIDATES_FILE)
    if candidates.fingerprint != manifest.data_fingerprint:
        raise LeakgaugeError(f"{folder / CANDIDATES_FILE} has changed. {_RUN_AGAIN}")

    signals, trained = [], []
    for index in range(round_count * round_size):
        task, its_signals, its_records = _read_one(folder, index, manifest, candidates)
        signals.append(its_signals)
        trained.append(its_records)
    recipe = manifest.recipe
    return StoredReferences(
        candidates=candidates,
        task=task,
        signals=np.stack(signals),
        trained=np.stack(trained),
        rounds=np.arange(len(signals)) // round_size,
        were_chosen_by_replies=isinstance(recipe, ExternalRecipe) and recipe.kind == "family",
        audit=audit,
    )


def _report_of_audit(folder: Path) -> AuditSummary:
    """Reads an audit's report, and refuses one that had no references like the model."""
    if not (folder / _IN_AN_AUDIT / MANIFEST_FILE).is_file():
        raise LeakgaugeError(
            f"{folder} holds no references. Give a folder that `leakgauge rank` wrote, or that of "
            "a `leakgauge audit` with 2 or more --pairs. In a folder of `harden`, that is `after`."
        )
    if not (folder / _AUDITS_REPORT).is_file():
        raise LeakgaugeError(f"The audit in {folder} has not finished. Run it again.")
    report = AuditSummary.read(folder / _AUDITS_REPORT)
    fit = report.references.fit
    if not (report.references.matched or (fit is not None and fit.fits)):
        raise LeakgaugeError(
            f"The audit in {folder} had no references that are like the model, so their risks "
            "could be far too low. Its page says how to get better ones. Do that, and audit again."
        )
    return report


def _read_one(
    folder: Path, index: int, manifest: StoredManifest, candidates: Dataset
) -> tuple[Task, Array, Array]:
    """Gives a reference's task, its signals [N], and a mask [N] of what it trained on."""
    file = reference_file(folder, index)
    try:
        stored, metadata = read_arrays(file, "signals.")
    except DamagedFile as damage:
        raise LeakgaugeError(f"{damage} {_RUN_AGAIN}") from None
    if metadata.get("made_from") != digest(manifest.made_from, index):
        raise LeakgaugeError(f"{file} is out of date. {_RUN_AGAIN}")
    task = stored_spec(candidates.spec, metadata).task
    labels = task.labels(candidates, "the references'")
    task = task.scaled_to(labels)
    # Whatever the service's own policy hides, repeated or crafted queries find out much of it.
    full_scores = Disclosure()
    replies = task.disclose(stored["logits"], full_scores, rng_for(0, "no noise"))
    return task, task.signal(replies, labels, full_scores), stored["trained"]
