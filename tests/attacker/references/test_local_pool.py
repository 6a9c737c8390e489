import os
import time
from functools import partial

from leakgauge.references import Workers


def note_gpus(workers, folder):
    """Waits for the other workers, so that each gets one task."""
    (folder / str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    deadline = time.monotonic() + 60
    while len([*folder.iterdir()]) < workers and time.monotonic() < deadline:
        time.sleep(0.05)


def run(workers, folder, monkeypatch):
    # Workers cannot import a test module, so the function goes by value.
    monkeypatch.setattr(note_gpus, "__module__", "__main__")
    Workers(workers).run("", folder, [partial(note_gpus, workers)] * workers, 1)
    return sorted(file.read_text() for file in folder.iterdir())


def test_each_worker_has_another_gpu_first(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert run(3, tmp_path, monkeypatch) == ["4,5", "4,5", "5,4"]


def test_workers_start_where_signals_cannot_be_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("leakgauge.references.local_pool.signal", object())
    assert run(1, tmp_path, monkeypatch) == ["0"]
