"""The runs behind a study's cells, and the services that they query."""

import re
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from loky import cpu_count

from leakgauge.common.service_process import serving
from leakgauge.methods import first_options, hashed_options, make_method
from leakgauge.methods.base import AttackContext, Method
from leakgauge.rankings import RANDOM
from leakgauge.references import References
from leakgauge.runs.folder import Run, finished_run
from leakgauge.runs.plan import Plan, RunSettings
from leakgauge.runs.runner import Runner
from leakgauge.studies.artifacts import Artifacts
from leakgauge.studies.file import MATCHED, NONE
from leakgauge.targets import ReplyCache, Target
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge.thresholds.calibrator import ThresholdCalibrator
from leakgauge_models.common import Array, digest, rng_for, say, write_json

_NO_RULES = {"near_duplicates": False, "training_records": False}
_SHARED_NOTE = (
    "This run scored the records that a study's cells need, which the truth may have helped to "
    "choose. Read its leakage from the study's tables."
)
_EARLIER_MONITOR = (
    "An earlier release stored some runs, so their alarms are those of its monitor, which waited "
    "for a count of exact copies. Choose another --out for today's."
)


class Live(NamedTuple):
    """What makes a job one real run, as a user would make it, with a client of its own."""

    ranking: str
    ranker: str
    ranking_pairs: int
    top: int
    fpr: float
    quota: int | None


class Job(NamedTuple):
    """One run. Without `live`, it scores every record that any cell needs of its method."""

    target: str
    seed: int
    defence: str
    method: str
    pairs: int
    live: Live | None = None
    aim: float | None = None  # for a method whose queries depend on the false-positive rate


@dataclass(frozen=True)
class _Pending:
    job: Job
    rows: Array | None
    out: Path

    @property
    def client(self) -> str:
        return f"study-{self.out.name[-12:]}"


class Jobs:
    def __init__(self, artifacts: Artifacts, folder: Path) -> None:
        self._artifacts, self._folder, self._study = artifacts, folder, artifacts.study
        self.runs: dict[Job, Run] = {}
        self.notes: list[str] = []
        self._options_as_stored = cache(self._stored_options)
        self._calibrator, self.places = cache(self._new_calibrator), cache(self._places)

    def run_all(self, wanted: Mapping[Job, Array | None]) -> None:
        """Makes the missing runs. A job that is not live comes with a mask of its candidates."""
        pending = []
        for job, mask in wanted.items():
            rows = None if mask is None else _shuffled(mask)
            if (run := finished_run(out := self._out(job, rows))) is None:
                pending.append(_Pending(job, rows, out))
            else:
                self.runs[job] = run
        if any(job.live and _has_earlier_monitor(run) for job, run in self.runs.items()):
            self.notes.append(_EARLIER_MONITOR)
        pending.sort(key=self._service_of)
        for _, group in groupby(pending, key=self._service_of):
            self._run_against_one_service(list(group))

    def _service_of(self, pending: _Pending) -> tuple[str, int, str, str]:
        """A run of several clients has its own, since the monitor also counts them together."""
        job = pending.job
        is_spread = job.live and self._study.variant(job.method).clients > 1
        return job.target, job.seed, job.defence, pending.client if is_spread else ""

    def aimed(self, job: Job, fpr: float) -> Job:
        return job._replace(aim=fpr) if self._method(job).uses_aim else job

    def calibrator(self, job: Job) -> ThresholdCalibrator:
        return self._calibrator(job._replace(live=None, seed=0))

    def rankers(self, job: Job, ranking: str, ranker: str, pairs: int) -> References:
        if ranking == RANDOM:
            ranker, pairs = MATCHED, job.pairs
        return self._artifacts.references(job.target, ranker, pairs, 0, NONE)

    def _places(self, job: Job) -> Array:
        """Where each candidate [N] stands in the job's run, or -1."""
        place = {name: index for index, name in enumerate(self.runs[job].ids.tolist())}
        ids = self._artifacts.data(job.target)[0].ids
        return np.array([place.get(name, -1) for name in ids.tolist()])

    def _new_calibrator(self, job: Job) -> ThresholdCalibrator:
        context = self._study.variant(job.method).applied_to(self._context(job, True))
        return ThresholdCalibrator(self._method(job), context)

    def _method(self, job: Job) -> Method:
        variant = self._study.variant(job.method)
        # References train on halves, so they would not resemble a target with chosen members.
        matched = self._study.models[job.target].members is None
        options = {**self._options_as_stored(job.method), **variant.options}
        return make_method(variant.method, options, matched, references_cover=job.pairs > 1)

    def _stored_options(self, name: str) -> dict[str, Any]:
        """The options that keep a folder's runs, where an earlier release made them."""
        method = self._study.variant(name).method
        if first := first_options(method):
            for folder in sorted(self._folder.glob(f"*-seed*-{_as_file_name(name)}-{'?' * 12}")):
                settings = (run := finished_run(folder)) and run._manifest.settings
                if settings and settings.method == method and not {*first} & {*settings.options}:
                    self.notes.append(
                        f"An earlier release stored the runs of {name}, so it has "
                        f"{', '.join(f'{option}={value}' for option, value in first.items())}. "
                        "Choose another --out for today's defaults."
                    )
                    return first
        return {}

    def _uses_references(self, job: Job) -> bool:
        return job.live is not None or self._method(job).needs().references

    def _context(self, job: Job, with_references: bool) -> AttackContext:
        artifacts, references = self._artifacts, References()
        if with_references:
            references = artifacts.references(job.target, MATCHED, job.pairs, 0, job.defence)
        # One seed for methods, so that targets of every seed share the work done on references.
        seed = job.seed if job.live else 0
        context = AttackContext(*artifacts.data(job.target), references, seed)
        return replace(context, fpr=job.aim or context.fpr)

    def _out(self, job: Job, rows: Array | None) -> Path:
        study, auxiliary = self._study, self._artifacts.data(job.target)[1]
        variant, watching = study.variant(job.method), study.watching(job.defence)
        cover = self._artifacts.cover(job.target, variant.cover)
        key = digest(
            version("leakgauge"),
            self._artifacts.target(job.target, job.seed).manifest.model_dump(),
            auxiliary and auxiliary.fingerprint,
            study.defence(job.defence).model_dump(),
            [variant.method, hashed_options(self._method(job))],
            job.pairs if self._uses_references(job) else None,
            [*job.live, watching["monitor"]] if job.live else rows,
            *filter(None, [job.aim, job.live and watching["enforce"], variant.tactics]),
            *filter(None, [cover and cover.fingerprint]),
        )
        name = f"{_as_file_name(job.target)}-seed{job.seed}-{_as_file_name(job.method)}"
        return self._folder / f"{name}-{key[:12]}"

    def _run_against_one_service(self, group: list[_Pending]) -> None:
        artifacts, first = self._artifacts, group[0].job
        # Trained first, so that no service waits idle beside the training.
        context = [self._context(each.job, self._uses_references(each.job)) for each in group]
        files = artifacts.work / "services" / uuid.uuid4().hex[:12]
        config: dict[str, object] = {
            "disclosure": self._study.defence(first.defence).model_dump(),
            **self._guards(group),
            "table": self._study.table.model_dump(exclude={"id"}),
            "log": "queries.sqlite",
            "private": True,
        }
        write_json(files / "service.json", {**config, "threads": cpu_count()})
        target = artifacts.target(first.target, first.seed).folder
        with serving(target, files / "service.log", "--config", files / "service.json") as service:
            for each, known in zip(group, context, strict=True):
                # Jobs that differ only in what their method ignores, such as pairs, are one run.
                if (run := finished_run(each.out)) is None:
                    say(f"Running {each.out.name}.", artifacts.progress)
                    with RemoteTarget(
                        service.address, client=each.client, headers=service.headers
                    ) as remote:
                        run = self._run(each, known, remote)
                self.runs[each.job] = run

    def _guards(self, group: list[_Pending]) -> dict[str, Any]:
        """The service's limits, monitor and enforcement, which are for live runs alone."""
        live = {each.client: each.job.live.quota for each in group if each.job.live}
        if not live:
            return {"monitor": _NO_RULES}
        tables = self._study.watching(group[0].job.defence)
        tables["enforce"]["clients"] = {p.client: _NO_RULES for p in group if not p.job.live}
        if self._service_of(group[0])[-1]:
            return {**tables, "limits": {"quota": live[group[0].client]}}
        # Its other runs are no part of this one's traffic.
        tables["monitor"]["all_clients"] = False
        return {**tables, "limits": {"clients": {name: {"quota": q} for name, q in live.items()}}}

    def _run(self, pending: _Pending, context: AttackContext, target: Target) -> Run:
        job, live, method = pending.job, pending.job.live, self._method(pending.job)
        variant, said, sharing = self._study.variant(job.method), target.describe(), ExitStack()
        settings = RunSettings(method=variant.method, options=method.options(), ranking=RANDOM)
        settings = settings.changed(seed=context.seed, fpr=context.fpr, **variant.tactics)
        cover = self._artifacts.cover(job.target, variant.cover)
        if live is None:
            settings = settings.changed(rehearsals=0)
            plan = Plan(
                settings, context, said, notes=[_SHARED_NOTE], rows=pending.rows, cover=cover
            )
        else:
            settings = settings.changed(ranking=live.ranking, top=live.top, fpr=live.fpr)
            plan = Plan(settings, context, said, self.rankers(job, *live[:3]), cover=cover)
        if live is None and method.has_fixed_queries(context) and settings.stride == 1:
            plan.cache = ReplyCache(said, charged=True)
            sharing.enter_context(plan.cache.shared(self._artifacts.work / "replies.sqlite"))
        # A new service has forgotten a live run's counts, and gradients would fill the disk.
        resumable = live is None and method.needs().endpoint != "gradient"
        with sharing:
            return Runner(self._artifacts.progress, resumable).run(plan, target, pending.out)


def _has_earlier_monitor(run: Run) -> bool:
    return run.exposure is not None and run.exposure.training_record_near_matches is None


def _as_file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name[:40])


def _shuffled(mask: Array) -> Array:
    rows = rng_for(0, "study", "rows").permutation(len(mask))
    return np.asarray(rows[mask[rows]])
