"""Fixtures for runs against a scripted HTTP server."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import leakgauge
from leakgauge.targets.remote import retry
from servers.scripted import scores, write_records


@pytest.fixture
def attack(tmp_path):
    """Runs `loss` on 60 records, in requests of 20, and checks each score against the model."""
    x = write_records(tmp_path / "data.csv")

    def run(url, options={}, budget=None, **access):  # noqa: B006
        given = {
            "method": "loss",
            "data": tmp_path / "data.csv",
            "label": "label",
            "budget": budget,
        }
        with leakgauge.InferenceTarget(url, model_options={"batch": 20} | options, **access) as to:
            made = leakgauge.attack(to, out=tmp_path / "run", overwrite=True, **given)
        rows = [int(name[2:]) for name in made.ids]
        np.testing.assert_allclose(np.exp(made.scores), scores(x[rows]).max(axis=1), 1e-5)
        return made

    return run


@pytest.fixture
def waits(monkeypatch):
    """Records the client's waits, on a clock that skips them."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: time.monotonic() + sum(slept))
    monkeypatch.setattr(retry, "time", clock)
    return slept
