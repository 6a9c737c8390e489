"""Runs training tasks on this machine's cores or on a cluster, through one executor interface."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import loky

from leakgauge.references.gpus import usable_gpus
from leakgauge.references.local_pool import Pool, local_pool
from leakgauge_models.common import progress_bar, replacing
from leakgauge_models.common.registry import REGISTERED

# Picklable. It is given a REFS folder, and writes its result there.
WorkerTask = Callable[[Path], None]
RunTasks = Callable[[str, Sequence[WorkerTask], int], None]  # a title, the tasks, and their ticks


@dataclass(frozen=True)
class Workers:
    """Where training runs: in `count` processes of this machine, or on a Dask cluster."""

    count: int | None = None
    cluster: str | None = None
    progress: bool = False
    uses_gpu: bool = False  # whether the tasks do. Without a `count`, there is then one a GPU

    @property
    def at_once(self) -> int:
        """How many tasks this machine would run at a time."""
        return self.count or len(self._gpus()) or int(loky.cpu_count())

    def run(
        self,
        title: str,
        folder: Path,
        tasks: Sequence[WorkerTask],
        ticks: int,
        files: Sequence[Path] = (),
    ) -> None:
        """Runs tasks that each call `tick` that often. They may read `files`."""
        with self.started(folder, len(tasks), files) as run:
            run(title, tasks, ticks)

    @contextmanager
    def started(self, folder: Path, most_tasks: int, files: Sequence[Path]) -> Iterator[RunTasks]:
        """Keeps the workers for several batches of tasks."""
        if self.cluster is None:
            place = local_pool(folder.resolve(), most_tasks, self.count or self._gpus() or None)
        else:
            from leakgauge.references.cluster import cluster_pool

            place = cluster_pool(self.cluster, folder, files, self.progress)
        with place as pool:
            yield partial(self._finish, pool, folder)

    def _gpus(self) -> list[str]:
        return usable_gpus() if self.uses_gpu else []

    def _finish(
        self, pool: Pool, folder: Path, title: str, tasks: Sequence[WorkerTask], ticks: int
    ) -> None:
        with progress_bar(title, len(tasks) * ticks, self.progress) as advance:
            pending = {pool.submit(partial(_run_with, REGISTERED, task)) for task in tasks}
            while pending:
                done, pending = wait(pending, 0.2, FIRST_EXCEPTION)
                # What succeeded is stored before a failure is raised.
                for future in sorted(done, key=_has_failed):
                    for name, content in (future.result() or {}).items():
                        with replacing(folder / name) as scratch:
                            scratch.write_bytes(content)
                # A cluster's workers send no ticks, so there only a finished task counts.
                advance(pool.new_ticks() if pool.new_ticks else len(done) * ticks)


def _has_failed(future: Future[Any]) -> bool:
    return future.cancelled() or future.exception() is not None


def _run_with(registered: list[type], task: WorkerTask, folder: Path) -> None:
    """Runs a task. Unpickling `registered` has imported the modules that add to leakgauge."""
    task(folder)
