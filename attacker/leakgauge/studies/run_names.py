"""The name under which a study stores each run: a hash of all that decides the run."""

import re
from pathlib import Path

from leakgauge.methods import hashed_options
from leakgauge.studies.jobs import Job, JobSetup
from leakgauge_models.common import Array, digest

HASH_LENGTH = 12
# Every name hashes this text, which is the version that first stored studies. It does not follow
# the package's version: changing it would orphan every stored run.
_NAMING_SCHEME = "0.1.0"


def run_name(setup: JobSetup, job: Job, rows: Array | None) -> str:
    """Names the folder of a job's run. One that is not live scores these `rows`.

    Stored runs are found by this name, so a part that is new may be added only where it is in use.
    """
    artifacts, study = setup.artifacts, setup.artifacts.study
    variant, watching = study.variant(job.method), study.watching(job.defence)
    _, auxiliary = artifacts.data(job.target)
    cover = artifacts.cover(job.target, variant.cover)
    parts: list[object] = [
        _NAMING_SCHEME,
        artifacts.target(job.target, job.seed).manifest.model_dump(),
        auxiliary.fingerprint if auxiliary else None,
        study.defence(job.defence).model_dump(),
        [variant.method, hashed_options(setup.method(job))],
        job.pairs if setup.uses_references(job) else None,
        [*job.live, watching["monitor"]] if job.live else rows,
    ]
    if job.aim:
        parts.append(job.aim)
    if job.live and watching["enforce"]:
        parts.append(watching["enforce"])
    if variant.tactics:
        parts.append(variant.tactics)
    if cover:
        parts.append(cover.fingerprint)
    key = digest(*parts)[:HASH_LENGTH]
    return f"{_as_file_name(job.target)}-seed{job.seed}-{_as_file_name(job.method)}-{key}"


def runs_of_method(folder: Path, method: str) -> list[Path]:
    """The folders of a study's runs that are named for this method or variant."""
    return sorted(folder.glob(f"*-seed*-{_as_file_name(method)}-{'?' * HASH_LENGTH}"))


def _as_file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name[:40])
