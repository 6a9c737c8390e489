"""A job, which is one run that a study's cells need, and the method and references that it uses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext, Method
from leakgauge.rankings import RANDOM
from leakgauge.references import References
from leakgauge.studies.artifacts import Artifacts
from leakgauge.studies.file import MATCHED, NONE
from leakgauge.thresholds.calibrator import ThresholdCalibrator


class Live(NamedTuple):
    """What makes a job one real run, as a user would make it, with a client of its own.

    The fields are hashed, in this order, into the run's name.
    """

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
    method: str  # or the name of a variant
    pairs: int
    live: Live | None = None
    aim: float | None = None  # for a method whose queries depend on the false-positive rate


class JobSetup:
    """Gives each job its method, its references and its thresholds."""

    def __init__(
        self, artifacts: Artifacts, stored_options: Callable[[str], dict[str, Any]]
    ) -> None:
        """`stored_options` gives the defaults with which a method's stored runs were made."""
        self.artifacts = artifacts
        self._study = artifacts.study
        self._stored_options = cache(stored_options)
        self._calibrator = cache(self._new_calibrator)

    def method(self, job: Job) -> Method:
        variant = self._study.variant(job.method)
        # References train on halves, so they would not resemble a target with chosen members.
        matched = self._study.models[job.target].members is None
        options = {**self._stored_options(job.method), **variant.options}
        return make_method(variant.method, options, matched, references_cover=job.pairs > 1)

    def aimed(self, job: Job, fpr: float) -> Job:
        """The job with this false-positive rate as its aim, if that changes its queries."""
        return job._replace(aim=fpr) if self.method(job).uses_aim else job

    def uses_references(self, job: Job) -> bool:
        return job.live is not None or self.method(job).needs().references

    def context(self, job: Job, with_references: bool) -> AttackContext:
        """What the job's method is given. References that are missing are trained here."""
        references = References()
        if with_references:
            references = self.artifacts.references(job.target, MATCHED, job.pairs, 0, job.defence)
        # One seed for methods, so that targets of every seed share the work done on references.
        seed = job.seed if job.live else 0
        candidates, auxiliary = self.artifacts.data(job.target)
        context = AttackContext(candidates, auxiliary, references, seed)
        return replace(context, fpr=job.aim or context.fpr)

    def rankers(self, job: Job, ranking: str, ranker: str, pairs: int) -> References:
        """The references that rank the job's candidates."""
        if ranking == RANDOM:
            ranker, pairs = MATCHED, job.pairs
        return self.artifacts.references(job.target, ranker, pairs, 0, NONE)

    def calibrator(self, job: Job) -> ThresholdCalibrator:
        """What sets the job's thresholds. Jobs that differ only in seed or selection share one."""
        return self._calibrator(job._replace(live=None, seed=0))

    def _new_calibrator(self, job: Job) -> ThresholdCalibrator:
        context = self.context(job, with_references=True)
        disguised = self._study.variant(job.method).applied_to(context)
        return ThresholdCalibrator(self.method(job), disguised)
