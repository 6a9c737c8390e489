"""The runs behind a study's cells: found in its folder, or else made."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.methods import first_options
from leakgauge.runs.folder import Run, finished_run
from leakgauge.studies.artifacts import Artifacts
from leakgauge.studies.jobs import Job, JobSetup
from leakgauge.studies.run_names import run_name, runs_of_method
from leakgauge.studies.serving import MissingRun, make_runs
from leakgauge_models.common import Array, rng_for

_EARLIER_MONITOR = (
    "An earlier release stored some runs, so their alarms are those of its monitor, which waited "
    "for a count of exact copies. Choose another --out for today's."
)


class RunStore:
    """Holds each job's run, with notes for the report on those that an earlier release stored."""

    def __init__(self, artifacts: Artifacts, folder: Path) -> None:
        self._artifacts = artifacts
        self._folder = folder
        self.setup = JobSetup(artifacts, self._stored_options)
        self.runs: dict[Job, Run] = {}
        self.notes: list[str] = []
        self.places = cache(self._places)

    def fill(self, wanted: Mapping[Job, Array | None]) -> None:
        """Finds or makes each job's run. One that is not live has a mask of its candidates."""
        missing = []
        for job, mask in wanted.items():
            rows = None if mask is None else _shuffled(mask)
            out = self._folder / run_name(self.setup, job, rows)
            run = finished_run(out)
            if run is None:
                missing.append(MissingRun(job, rows, out))
            else:
                self.runs[job] = run
        if any(job.live and _has_earlier_monitor(run) for job, run in self.runs.items()):
            self.notes.append(_EARLIER_MONITOR)
        self.runs.update(make_runs(self.setup, missing))

    def _places(self, job: Job) -> Array:
        """Where each candidate [N] stands in the job's run, or -1."""
        place = {name: index for index, name in enumerate(self.runs[job].ids.tolist())}
        candidates, _ = self._artifacts.data(job.target)
        return np.array([place.get(name, -1) for name in candidates.ids.tolist()])

    def _stored_options(self, name: str) -> dict[str, Any]:
        """The options that keep a method's stored runs, if the first release made any of them."""
        method = self._artifacts.study.variant(name).method
        options = first_options(method)
        if not options:
            return {}
        for folder in runs_of_method(self._folder, name):
            run = finished_run(folder)
            if run is None or run.manifest.settings.method != method:
                continue
            # The first release did not know these options, so it recorded none of them.
            if options.keys().isdisjoint(run.manifest.settings.options):
                listed = ", ".join(f"{option}={value}" for option, value in options.items())
                self.notes.append(
                    f"An earlier release stored the runs of {name}, so it has {listed}. "
                    "Choose another --out for today's defaults."
                )
                return options
        return {}


def _has_earlier_monitor(run: Run) -> bool:
    return run.exposure is not None and run.exposure.training_record_near_matches is None


def _shuffled(mask: Array) -> Array:
    """The rows of a mask, in an order that is the same in every study."""
    rows = rng_for(0, "study", "rows").permutation(len(mask))
    return np.asarray(rows[mask[rows]])
