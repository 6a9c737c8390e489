"""Tasks on a Dask cluster. Each worker gets its own copy of the REFS folder's data."""

import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge.references.folder import AUXILIARY_FILE, CANDIDATES_FILE, LIKE_FOLDER, MANIFEST_FILE
from leakgauge.references.local_pool import Pool
from leakgauge_models.common import LeakgaugeError, optional_module, say
from leakgauge_models.common.storage import write_bytes

if TYPE_CHECKING:
    import distributed
else:
    distributed = optional_module("distributed", "dask")

_CONNECT_SECONDS = 15
# Training seeds the process's own random generators, so its threads take turns.
_ONE_AT_A_TIME = threading.Lock()


class _FolderCopy(distributed.WorkerPlugin):
    """Gives each worker, also one that joins later, a copy of some files."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.name = f"leakgauge-{uuid.uuid4().hex}"
        self._files = files

    def setup(self, worker: Any) -> None:
        folder = Path(worker.local_directory, self.name)
        folder.mkdir(mode=0o700)
        while self._files:
            name, content = self._files.popitem()
            write_bytes(folder / name, content)

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(Path(worker.local_directory, self.name), ignore_errors=True)


@contextmanager
def cluster_pool(
    address: str, folder: Path, files: Sequence[Path], progress: bool
) -> Iterator[Pool]:
    """Connects to a scheduler, and gives its workers the folder's data and a trainer's `files`."""
    paths = {name: folder / name for name in (MANIFEST_FILE, CANDIDATES_FILE, AUXILIARY_FILE)}
    paths |= {f"{LIKE_FOLDER}/{file.name}": file for file in files}
    copy = _FolderCopy({name: path.read_bytes() for name, path in paths.items() if path.is_file()})
    with _connected(address) as client:
        say("The cluster has no worker yet; waiting.", progress and not client.nthreads())
        try:
            _send(client, copy)
            executor = client.get_executor(pure=False)
            release = version("leakgauge")
            yield Pool(lambda task: executor.submit(_run, task, copy.name, release))
        except (CancelledError, distributed.KilledWorker) as error:
            cause = "went away" if isinstance(error, CancelledError) else "keeps losing workers"
            raise LeakgaugeError(
                f"The cluster at {address} {cause}. Finished references are kept: "
                "run the command again."
            ) from None
        finally:
            with suppress(Exception):
                client.unregister_worker_plugin(copy.name)


def _connected(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise LeakgaugeError(f"No Dask scheduler answers at {address}: {error}") from None


def _send(client: Any, copy: _FolderCopy) -> None:
    try:
        client.register_plugin(copy)
    except ImportError as error:
        raise LeakgaugeError(f"Install leakgauge on the cluster's workers: {error}.") from None


def _run(task: Callable[[Path], None], copy: str, release: str) -> dict[str, bytes]:
    """Runs a task on a worker's copy of the folder, and gives the files that it wrote."""
    if (here := version("leakgauge")) != release:
        raise LeakgaugeError(f"A worker has leakgauge {here}. Install {release} on all of them.")
    folder = Path(distributed.get_worker().local_directory, copy)
    with _ONE_AT_A_TIME:
        before = set(folder.rglob("*.*"))
        task(folder)
        # The .safetensors file is stored last: with it, a reference counts as finished.
        written = sorted(
            set(folder.rglob("*.*")) - before, key=lambda p: p.suffix == ".safetensors"
        )
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in written}
        for path in written:
            path.unlink()
    return files
