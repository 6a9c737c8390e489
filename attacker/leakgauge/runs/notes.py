"""What a reader must know about a run before trusting its figures. None of it needs the truth."""

from collections.abc import Iterator

from leakgauge.common.quantities import percent
from leakgauge.runs.folder import JOURNAL_FILE, Cost, Run, RunManifest

_STOPPED = {
    "budget": "The budget ended the run",
    "quota": "The service's quota ended the run",
    "block": "The service's block ended the run",
    "failure": "The service failed during the run",
    "stop-after": "The run stopped on flagging the number wanted",
}
_TIES = {
    "keep": "A record's score is its count of search steps: the IMIA paper's plain count.",
    "margin": (
        "Records that outlasted the whole search were ordered by how near they came to being "
        "misclassified. The IMIA paper leaves them tied."
    ),
    "references": (
        "Records that outlasted the whole search were ordered by the model's remaining confidence, "
        "beside the references'. The IMIA paper leaves them tied."
    ),
}


def remarks(run: Run) -> list[str]:
    """The sentences to show beside a run's figures."""
    manifest = run.manifest
    return [
        *manifest.notes,
        *_on_ending(run),
        *_on_cost(manifest.cost),
        *_on_ties(manifest),
        *_on_threshold(run),
        *_on_exposure(manifest),
    ]


def _on_ending(run: Run) -> Iterator[str]:
    stopped_by, records = run.manifest.stopped_by, run.manifest.records
    if stopped_by:
        unfinished = f" ({records.unfinished:,} begun and unfinished)" if records.unfinished else ""
        yield (
            f"{_STOPPED[stopped_by]}: {records.unscored:,} of {records.selected:,} "
            f"records are unscored{unfinished}."
        )
    if stopped_by != "failure" and (run.path / JOURNAL_FILE).exists():
        yield "A later run in this folder is unfinished. These figures are the earlier one's."


def _on_cost(cost: Cost) -> Iterator[str]:
    if lost := cost.unconfirmed_queries:
        yield (
            f"Up to {lost:,} more queries were in flight at an interruption. Their replies were "
            "lost, and the service may have charged them."
        )
    if repeated := cost.recheck_queries:
        yield f"{repeated:,} set-up queries repeated stored ones, to test for a change of model."
    if reused := cost.reused_replies:
        yield (
            f"{reused:,} replies came from earlier runs. Cost and exposure leave them out: alone, "
            f"this run would take {cost.queries + reused:,} queries."
        )


def _on_ties(manifest: RunManifest) -> list[str]:
    options = manifest.settings.options
    if "ties" not in options or options["calibrate"]:
        return []
    return [_TIES[options["ties"]]]


def _on_threshold(run: Run) -> list[str]:
    threshold, settings = run.manifest.threshold, run.manifest.settings
    if run.flagged is None:
        return [f"No threshold was set, so no record is flagged: {threshold.reason}."]
    notes = []
    ties = int((run.scores == threshold.value).sum())
    if threshold.source != "given" and ties > 1 and not run.flagged.any():
        advice = ", so a higher --iterations may help" if run.manifest.search else ""
        notes.append(
            f"No record is flagged at {percent(settings.fpr)}: {ties:,} tie at the highest score, "
            f"which too many non-members also reach{advice}."
        )
    if threshold.source == "non-members" and settings.ranking != "random":
        notes.append(
            "The known non-members were not ranked as the candidates were, so the real "
            "false-positive rate may differ from the one asked for."
        )
    return notes


def _on_exposure(manifest: RunManifest) -> list[str]:
    exposure, cost = manifest.exposure, manifest.cost
    if exposure is None:
        return [f"Exposure was not observed: {manifest.exposure_missing}."]
    notes = []
    if exposure.queries != cost.queries:
        notes.append(
            f"The client counted {cost.queries:,} queries, and the service {exposure.queries:,}."
        )
    if exposure.earlier_queries and exposure.rules:
        notes.append(
            f"The client {manifest.target.client} had sent {exposure.earlier_queries:,} queries "
            "before this run, which may have hastened its alarms. Use a new --client for each run."
        )
    return notes
