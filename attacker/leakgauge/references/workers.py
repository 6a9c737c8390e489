"""Run training tasks on this machine's cores or on a cluster, through one executor interface."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from leakgauge.references.local_pool import local_pool
from leakgauge_models.common import progress_bar, replacing
from leakgauge_models.common.registry import REGISTERED

# Picklable. It is given a REFS folder, and writes its result there.
WorkerTask = Callable[[Path], None]


@dataclass(frozen=True)
class Workers:
    count: int | None = None
    cluster: str | None = None
    progress: bool = False

    def run(
        self,
        title: str,
        folder: Path,
        tasks: Sequence[WorkerTask],
        ticks: int,
        like: Path | None = None,
    ) -> None:
        """Runs tasks that each call `tick` that often. `like` is a file that they read."""
        tasks = [partial(_run_with, REGISTERED, task) for task in tasks]
        if self.cluster is None:
            place = local_pool(folder.resolve(), tasks, self.count)
        else:
            from leakgauge.references.cluster import cluster_pool

            place = cluster_pool(self.cluster, folder, tasks, like, self.progress)
        with place as pool, progress_bar(title, len(tasks) * ticks, self.progress) as advance:
            pending = set(pool.futures)
            pool.futures.clear()  # so that a result's memory goes once it is stored
            while pending:
                done, pending = wait(pending, 0.2, FIRST_EXCEPTION)
                # What succeeded is stored before a failure is raised.
                for future in sorted(done, key=lambda f: f.cancelled() or bool(f.exception())):
                    for name, content in (future.result() or {}).items():
                        with replacing(folder / name) as scratch:
                            scratch.write_bytes(content)
                if amount := pool.new_ticks() if pool.new_ticks else len(done) * ticks:
                    advance(amount)


def _run_with(registered: list[type], task: WorkerTask, folder: Path) -> None:
    """Runs a task. Unpickling `registered` has imported the modules that add to leakgauge."""
    task(folder)
