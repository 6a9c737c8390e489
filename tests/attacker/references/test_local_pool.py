import os
import time
from functools import partial

import pytest

from leakgauge.references import Workers, build_references
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training.function_trainer import FunctionTrainer
from owners import noisy_table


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


def test_work_for_a_gpu_gets_one_worker_a_gpu_which_sees_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("loky.cpu_count", lambda: 16)
    monkeypatch.setattr(note_gpus, "__module__", "__main__")
    Workers(uses_gpu=True).run("", tmp_path, [partial(note_gpus, 3)] * 6, 1)
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["4", "5", "6"]
    assert [Workers(uses_gpu=True).at_once, Workers().at_once] == [3, 16]
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert Workers(uses_gpu=True).at_once == 16


@pytest.mark.parametrize(("library", "workers"), [("torch", ["0"]), ("sklearn", None)])
def test_references_are_trained_one_a_gpu_only_by_code_that_uses_one(
    library, workers, tmp_path, monkeypatch
):
    def refusing_pool(folder, most_tasks, asked):
        raise InterruptedError(asked)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("leakgauge.references.workers.local_pool", refusing_pool)
    (file := tmp_path / f"with_{library}.py").write_text(f"def fit(x, y):\n    import {library}\n")
    noisy_table(40).to_csv(tmp_path / "table.csv", index=False)
    trainer, data = (
        FunctionTrainer.of(f"{file}:fit", ModelOptions()),
        load_data(tmp_path / "table.csv"),
    )
    with pytest.raises(InterruptedError) as stopped:
        build_references(tmp_path / "refs", data, None, trainer, 2, 0, Workers())
    assert stopped.value.args == (workers,)
