"""Runs training tasks on this machine's cores or on a cluster, through one executor interface."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import loky

from leakgauge.references.gpus import usable_gpus
from leakgauge.references.local_pool import Pool, local_pool
from leakgauge_models.common import progress_bar, replacing
from leakgauge_models.common.registry import REGISTERED
from leakgauge_models.training import Trainer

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
    # Processes that `warming_up` started. They serve the next tasks, and end with them.
    early: AbstractContextManager[Pool] | None = field(default=None, repr=False)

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
        if self.early is not None:
            place = self.early
        elif self.cluster is None:
            place = self._local_pool(folder, most_tasks)
        else:
            from leakgauge.references.cluster import cluster_pool

            place = cluster_pool(self.cluster, folder, files, self.progress)
        with place as pool:
            yield partial(self._finish, pool, folder)

    @contextmanager
    def warming_up(self, folder: Path, most_tasks: int, trainer: Trainer) -> Iterator["Workers"]:
        """Starts the processes now, so that they import their libraries while the caller works."""
        if self.cluster is not None:
            yield self
            return
        workers = replace(self, uses_gpu=trainer.uses_gpu)
        with ExitStack() as stack:
            pool = stack.enter_context(workers._local_pool(folder, most_tasks))
            for _ in range(min(workers.at_once, most_tasks)):
                pool.submit(partial(_run_with, REGISTERED, partial(_warm_up, trainer)))
            yield replace(workers, early=_until_done(pool, stack))

    def _local_pool(self, folder: Path, most_tasks: int) -> AbstractContextManager[Pool]:
        return local_pool(folder.resolve(), most_tasks, self.count or self._gpus() or None)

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


@contextmanager
def _until_done(pool: Pool, owner: ExitStack) -> Iterator[Pool]:
    """Lends a pool, and then closes the stack that holds it, which frees its memory."""
    with owner:
        yield pool


def _warm_up(trainer: Trainer, folder: Path) -> None:
    with suppress(Exception):  # training will meet the same fault, and report it
        trainer.warm_up()


def _has_failed(future: Future[Any]) -> bool:
    return future.cancelled() or future.exception() is not None


def _run_with(registered: list[type], task: WorkerTask, folder: Path) -> None:
    """Runs a task. Unpickling `registered` has imported the modules that add to leakgauge."""
    task(folder)
