"""Runs against the small world's target."""

import pytest

import leakgauge
from leakgauge_models.data import load_data


@pytest.fixture
def attack(world, tmp_path_factory):
    def run(target, **given):
        usual = {"references": world.refs, "method": "lira", "top": 200, "fpr": "5%"}
        return leakgauge.attack(target, **{**usual, "out": tmp_path_factory.mktemp("run"), **given})

    return run


@pytest.fixture
def watched(world, serve):
    return lambda **tables: (
        serve(world.target, ordinary=load_data(world.auxiliary), **tables).address
    )
