"""Makes a study's missing runs, against services that it starts for them."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from loky import cpu_count

from leakgauge.common.service_process import serving
from leakgauge.methods.base import AttackContext
from leakgauge.rankings import RANDOM
from leakgauge.runs.folder import Run, finished_run
from leakgauge.runs.plan import Plan
from leakgauge.runs.runner import Runner
from leakgauge.runs.settings import RunSettings
from leakgauge.studies.artifacts import Artifacts
from leakgauge.studies.file import MATCHED, NONE, Study
from leakgauge.studies.jobs import Job, JobSetup
from leakgauge.studies.run_names import HASH_LENGTH
from leakgauge.targets import Description, ReplyCache, Target
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import Array, say, stage, write_json

_NO_RULES = {"near_duplicates": False, "training_records": False}
_OWNERS_TRIAL = 1  # runs use the references of trial 0
_SHARED_NOTE = (
    "This run scored the records that a study's cells need, which the truth may have helped to "
    "choose. Read its leakage from the study's tables."
)


@dataclass(frozen=True)
class MissingRun:
    job: Job
    rows: Array | None  # the candidates to score, unless the job is live
    out: Path

    @property
    def client(self) -> str:
        return f"study-{self.out.name[-HASH_LENGTH:]}"


class _ServiceKey(NamedTuple):
    """What the runs that share one service have in common."""

    target: str
    seed: int
    defence: str
    # A run of several clients has a service to itself, since the monitor also counts clients
    # together. This is then the name of its first client, and is otherwise empty.
    sole_run: str


def make_runs(setup: JobSetup, missing: list[MissingRun]) -> Iterator[tuple[Job, Run]]:
    """Makes the runs, starting as few services as they allow."""

    def service_of(run: MissingRun) -> _ServiceKey:
        job = run.job
        is_spread = job.live and setup.artifacts.study.variant(job.method).clients > 1
        return _ServiceKey(job.target, job.seed, job.defence, run.client if is_spread else "")

    for key, group in groupby(sorted(missing, key=service_of), key=service_of):
        yield from _run_against_one_service(setup, key, list(group)).items()


def _run_against_one_service(
    setup: JobSetup, key: _ServiceKey, group: list[MissingRun]
) -> dict[Job, Run]:
    artifacts = setup.artifacts
    # References are trained first, so that no service waits idle beside the training.
    contexts = [setup.context(run.job, setup.uses_references(run.job)) for run in group]
    folder = artifacts.work / "services" / uuid.uuid4().hex[:12]
    config = folder / "service.json"
    write_json(config, _service_config(artifacts, key, group))
    target = artifacts.target(key.target, key.seed).folder
    runs = {}
    with ExitStack() as stack:
        with stage(f"Serving {key.target}, seed {key.seed}", artifacts.progress):
            service = stack.enter_context(
                serving(target, folder / "service.log", "--config", config)
            )
        for missing, context in zip(group, contexts, strict=True):
            # Jobs that differ only in what their method ignores, such as pairs, are one run.
            run = finished_run(missing.out)
            if run is None:
                say(f"Running {missing.job.method}.", artifacts.progress)
                with RemoteTarget(
                    service.address, client=missing.client, headers=service.headers
                ) as remote:
                    run = _run(setup, missing, context, remote)
            runs[missing.job] = run
    return runs


def _service_config(
    artifacts: Artifacts, key: _ServiceKey, group: list[MissingRun]
) -> dict[str, Any]:
    study = artifacts.study
    guards = _guards(study, key, group)
    if guards["monitor"].pop("risk", False):
        # The owner trains references of her own, since she could not have the attacker's.
        owners = artifacts.references(key.target, MATCHED, study.pairs, _OWNERS_TRIAL, NONE)
        guards["monitor"]["risk"] = str(owners.folder.path.resolve())
    return {
        "disclosure": study.defence(key.defence).model_dump(),
        **guards,
        "table": study.table.model_dump(exclude={"id"}),
        "log": "queries.sqlite",
        "private": True,
        "threads": cpu_count(),
    }


def _guards(study: Study, key: _ServiceKey, group: list[MissingRun]) -> dict[str, Any]:
    """The service's limits, monitor and enforcement, which are for live runs alone."""
    quotas = {run.client: run.job.live.quota for run in group if run.job.live}
    if not quotas:
        return {"monitor": _NO_RULES}
    tables = study.watching(key.defence)
    tables["enforce"]["clients"] = {run.client: _NO_RULES for run in group if not run.job.live}
    if key.sole_run:
        return {**tables, "limits": {"quota": quotas[key.sole_run]}}
    # The service's other runs are no part of this one's traffic.
    tables["monitor"]["all_clients"] = False
    limits = {client: {"quota": quota} for client, quota in quotas.items()}
    return {**tables, "limits": {"clients": limits}}


def _run(setup: JobSetup, missing: MissingRun, context: AttackContext, target: Target) -> Run:
    method, description = setup.method(missing.job), target.describe()
    is_live = missing.job.live is not None
    plan = _plan(setup, missing, context, description)
    # A new service has forgotten a live run's counts, and gradients would fill the disk.
    resumable = not is_live and method.needs().endpoint != "gradient"
    runner = Runner(setup.artifacts.progress, resumable)
    shares_replies = not is_live and method.has_fixed_queries(context) and plan.settings.stride == 1
    if not shares_replies:
        return runner.run(plan, target, missing.out)
    plan.cache = ReplyCache(description, charged=True)
    with plan.cache.shared(setup.artifacts.work / "replies.sqlite"):
        return runner.run(plan, target, missing.out)


def _plan(
    setup: JobSetup, missing: MissingRun, context: AttackContext, description: Description
) -> Plan:
    job, live = missing.job, missing.job.live
    variant = setup.artifacts.study.variant(job.method)
    cover = setup.artifacts.cover(job.target, variant.cover)
    settings = RunSettings(
        method=variant.method,
        options=setup.method(job).options(),
        ranking=RANDOM,
        seed=context.seed,
        fpr=context.fpr,
    ).changed(**variant.tactics)
    if live is None:
        # Each cell sets its own threshold afterwards, for the records that it selects.
        settings = settings.changed(rehearsals=0)
        notes = [_SHARED_NOTE]
        return Plan(settings, context, description, notes=notes, rows=missing.rows, cover=cover)
    settings = settings.changed(ranking=live.ranking, top=live.top, fpr=live.fpr)
    rankers = setup.rankers(job, live.ranking, live.ranker, live.ranking_pairs)
    # As in the shared runs, so that a study's cells differ only in what they are meant to.
    return Plan(
        settings, context, description, ranking_references=rankers, cover=cover, scores_apart=True
    )
