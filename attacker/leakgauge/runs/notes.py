"""What a reader must know about a run before trusting its figures. None of it needs the truth."""

from leakgauge.common.quantities import percent
from leakgauge.runs.folder import JOURNAL_FILE, Run, RunManifest

_STOPPED = {
    "budget": "The budget ended the run",
    "quota": "The service's quota ended the run",
    "block": "The service's block ended the run",
    "failure": "The service failed during the run",
    "stop-after": "The run stopped on flagging the number wanted",
}
_TIES = {
    "keep": "Scores are the paper's plain count of iterations.",
    "margin": "Unlike in the paper, the margin left at the cap breaks ties.",
    "references": "Unlike in the paper, the references and the margin left at the cap break ties.",
}


def remarks(run: Run) -> list[str]:
    manifest = run._manifest
    said, records = [*manifest.notes], manifest.records
    if manifest.stopped_by:
        unfinished = f" ({records.unfinished:,} begun and unfinished)" if records.unfinished else ""
        said.append(
            f"{_STOPPED[manifest.stopped_by]}: {records.unscored:,} of {records.selected:,} "
            f"records are unscored{unfinished}."
        )
    if manifest.stopped_by != "failure" and (run.path / JOURNAL_FILE).exists():
        said.append(
            "A later run in this folder is unfinished. These figures are the earlier one's."
        )
    if lost := manifest.cost.unconfirmed_queries:
        said.append(
            f"Up to {lost:,} more queries were in flight at an interruption. Their replies were "
            "lost, and the service may have charged them."
        )
    if again := manifest.cost.recheck_queries:
        said.append(
            f"{again:,} set-up queries repeated stored ones, to test for a change of model."
        )
    if reused := manifest.cost.reused_replies:
        said.append(
            f"{reused:,} replies came from earlier runs. Cost and exposure leave them out: alone, "
            f"this run would take {manifest.cost.queries + reused:,} queries."
        )
    return [*said, *_on_ties(manifest), *_on_threshold(run), *_on_exposure(manifest)]


def _on_ties(manifest: RunManifest) -> list[str]:
    options = manifest.settings.options
    if "ties" not in options or options["calibrate"]:
        return []
    return [_TIES[options["ties"]]]


def _on_threshold(run: Run) -> list[str]:
    threshold, settings = run._manifest.threshold, run._manifest.settings
    if run.flagged is None:
        return [f"No threshold was set, so no record is flagged: {threshold.reason}."]
    said = []
    ties = int((run.scores == threshold.value).sum())
    if threshold.source != "given" and ties > 1 and not run.flagged.any():
        searching = ", so a higher --iterations may help" if run._manifest.search else ""
        said.append(
            f"No record is flagged at {percent(settings.fpr)}: {ties:,} tie at the highest score, "
            f"which too many non-members also reach{searching}."
        )
    if threshold.source == "non-members" and settings.ranking != "random":
        said.append(
            "The known non-members were not ranked as the candidates were, so the real "
            "false-positive rate may differ from the one asked for."
        )
    return said


def _on_exposure(manifest: RunManifest) -> list[str]:
    exposure, cost = manifest.exposure, manifest.cost
    if exposure is None:
        return [f"Exposure was not observed: {manifest.exposure_missing}."]
    said = []
    if exposure.queries != cost.queries:
        said.append(
            f"The client counted {cost.queries:,} queries, and the service {exposure.queries:,}."
        )
    if exposure.earlier_queries and exposure.rules:
        said.append(
            f"The client {manifest.target.client} had sent {exposure.earlier_queries:,} queries "
            "before this run, which may have hastened its alarms. Use a new --client for each run."
        )
    return said
