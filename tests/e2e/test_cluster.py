"""A real Dask scheduler and two worker processes, each in a folder of its own."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from e2e.processes import eventually, free_port, started
from helpers import BIN
from leakgauge.references import ReferenceFolder, References
from one_process import serving_in_process
from owners import fit_first_half, halves, noisy_table

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yields its address, and each worker's process by its folder."""
    port, workers = free_port(), {}
    address, quiet = f"tcp://127.0.0.1:{port}", {"stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        stack.enter_context(started(BIN / "dask", "scheduler", *LOOPBACK, "--port", port, **quiet))
        for folder in (tmp_path_factory.mktemp("worker") for _ in range(2)):
            flags = "--nthreads", 1, "--no-nanny", "--local-directory", folder, *LOOPBACK
            worker = started(BIN / "dask", "worker", address, *flags, cwd=folder, **quiet)
            workers[folder] = stack.enter_context(worker)
        yield address, workers


def losses(folder):
    return References.load(ReferenceFolder(folder)).losses


def test_a_lost_worker_costs_only_its_task(world, cluster, tmp_path):
    (address, workers), recipe = cluster, world.target / "recipe.json"
    lost, kept = workers
    with ThreadPoolExecutor(1) as thread:
        ranking = thread.submit(
            leakgauge.rank, world.data, recipe=recipe, pairs=4, cluster=address, out=tmp_path
        )
        eventually(lambda: ranking.done() or [*tmp_path.glob("models/pair*")])
        assert [len([*folder.rglob("candidates.npz")]) for folder in workers] == [1, 1]
        done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("models/pair*")}
        workers[lost].kill()
        ranking.result()
    assert len(done) < 8 and done == {path: path.stat().st_mtime_ns for path in done}
    np.testing.assert_allclose(losses(tmp_path), losses(world.refs), rtol=1e-3, atol=1e-3)
    assert not [*kept.rglob("*.npz")]


def test_an_estimator_is_sent_along_and_its_clones_come_back(
    clinic, cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(clinic, tmp_path / "here"))
    given = {"like": "model.skops", "label": "outcome", "id": "patient", "pairs": 1}
    folder = leakgauge.rank("train.csv", cluster=cluster[0], out="refs", **given)
    references = References.load(ReferenceFolder(folder))
    for model in references.models:
        again = model.auxiliary_replies(references.folder.candidates)
        np.testing.assert_allclose(again, model.replies(np.arange(221))[:, 0])


@pytest.mark.long
def test_a_study_trains_its_references_there(world, cluster, tmp_path, monkeypatch):
    monkeypatch.delattr("leakgauge.references.workers.local_pool")
    (tmp_path / "study.toml").write_text(
        'pairs = 1\n[models.m]\narch = "mlp"\nrecipe = { epochs = 2 }\n[[experiments]]\n'
        'title = "t"\ntargets = "m"\nrankings = "out-loss"\nsizes = 100\nmetrics = "queries"\n'
    )
    data = {"data": world.data, "auxiliary": world.auxiliary}
    leakgauge.study(tmp_path / "study.toml", cluster=cluster[0], out=tmp_path / "out", **data)
    assert [len([*tmp_path.rglob(name)]) for name in ("pair*", "outsider-*")] == [2, 1]


@pytest.mark.long
def test_a_module_in_memory_is_hardened_there(cluster, tmp_path, monkeypatch):
    monkeypatch.delattr("leakgauge.references.workers.local_pool")
    monkeypatch.setattr("leakgauge.audits.sources.own_service.serving", serving_in_process)
    (module := torch.nn.Linear(6, 2)).weight.data = torch.eye(2, 6).flip(0)
    given = {"pairs": 2, "methods": ["loss"], "epochs": 3, "max_accuracy_drop": "90%"}
    made = leakgauge.harden(
        module, cluster=cluster[0], out=tmp_path, **halves(noisy_table(100)), **given
    )
    assert len(made.figures["options"]) > 2 and not made.figures["not_trained"]


@pytest.mark.long
def test_a_forest_is_distilled_and_tested_with_canaries_there(cluster, tmp_path, monkeypatch):
    monkeypatch.delattr("leakgauge.references.workers.local_pool")
    monkeypatch.setattr("leakgauge.audits.sources.own_service.serving", serving_in_process)
    monkeypatch.setattr("leakgauge.remedies.estimators.ladders_for", lambda *_: [])
    table = noisy_table(600)
    own = fit_first_half(RandomForestClassifier(10, random_state=0), table)
    given = {"pairs": 2, "methods": ["rmia"], "max_accuracy_drop": "40%"}
    made = leakgauge.harden(own, cluster=cluster[0], out=tmp_path, **halves(table), **given)
    assert made.figures["distilled"] and not made.figures["not_trained"]
    canaries = made.figures["canaries"]
    assert canaries["after"]["identified"]["value"] < canaries["before"]["identified"]["value"]
