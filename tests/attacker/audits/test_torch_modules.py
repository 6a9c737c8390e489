"""A torch module that runs in its owner's process is audited there, and left as it was."""

import random
import threading

import numpy as np
import pytest
import torch
from torch import nn

import leakgauge
from helpers import opened, records
from one_process import one_process
from owners import halves, noisy_table

TABLE = noisy_table(200)
QUICK = {"pairs": 2, "methods": ["rmia"], "epochs": 5, "workers": 1, **halves(TABLE)}


class Awkward(nn.Module):
    """Neither torch.export nor pickle can take it."""

    def __init__(self, net):
        super().__init__()
        self.net, self.lock = net, threading.Lock()

    def forward(self, x):
        with self.lock:
            return self.net(x if x.numpy(force=True).max() < 99 else x / 99)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    x, y = torch.tensor(TABLE.to_numpy("f4")[:100, :-1]), torch.tensor([*TABLE["label"][:100]])
    made = nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Dropout(0.01), nn.Linear(64, 2))
    adam = torch.optim.Adam(made.parameters(), 0.02)
    for _ in range(200):
        adam.zero_grad()
        nn.functional.cross_entropy(made(x), y).backward()
        adam.step()
    return made


@pytest.fixture(scope="module")
def plain(net, tmp_path_factory):
    with one_process():
        return leakgauge.audit(net, out=tmp_path_factory.mktemp("plain"), **QUICK)


@pytest.mark.usefixtures("in_process")
def test_a_wrapped_module_gives_the_figures_of_the_module(net, plain):
    made = leakgauge.audit(nn.DataParallel(net), out=plain.page.parent, **QUICK)
    assert made.figures["auc"] == plain.figures["auc"]
    assert made.figures["checks"] == plain.figures["checks"]
    assert "architecture of Sequential" in made.figures["references"]["made_by"]


def test_a_module_that_cannot_be_copied_gets_built_in_references(net, plain, tmp_path):
    """Through a real service process, which calls back to this one."""
    made = leakgauge.audit(Awkward(net), out=tmp_path, **QUICK).figures
    assert made["checks"]["accuracy"] == plain.figures["checks"]["accuracy"]
    assert "could not be trained again" in made["checks"]["warnings"][0]
    assert made["leakage_detected"] and not made["references"]["matched"]


@pytest.mark.usefixtures("in_process")
def test_the_callers_generators_modes_and_gradients_are_kept(net, tmp_path):
    def state():
        generators = random.getstate(), np.random.get_state()[1], torch.get_rng_state()
        parts = [part.training for part in net.modules()], [p.grad for p in net.parameters()]
        return repr(generators[0]), [each.tolist() for each in generators[1:]], repr(parts)

    net.train()[0].eval()
    before = state()
    leakgauge.audit(net, out=tmp_path, **{**QUICK, "methods": ["imia-pgd"], "top": 10})
    assert state() == before


class TwoHeads(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return {"aux": torch.stack([-x[:, 0], x[:, 0]], 1), "out": self.net(x)}


@pytest.mark.usefixtures("in_process")
def test_one_of_several_outputs_is_not_guessed_quietly(net, plain, tmp_path):
    def audited(output):
        given = {"model_options": {"output": output}, "fail_above_auc": 0.99}
        return leakgauge.audit(TwoHeads(net), out=tmp_path, **given, **QUICK)

    assert audited("out").figures["auc"] == plain.figures["auc"]
    with pytest.raises(leakgauge.LeakgaugeError, match="no output 'typo'"):
        audited("typo")
    with pytest.raises(leakgauge.LeakgaugeError, match="may have been misread"):
        audited(None)


def test_a_module_that_looks_up_its_inputs_is_given_integers():
    lookup = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(6, 2))
    x = np.random.default_rng(0).integers(0, 9, (40, 3))
    model = opened(lookup, records(x))
    expected = lookup(torch.tensor(x)).numpy(force=True)
    np.testing.assert_allclose(model.predict(x.astype("f4")), expected, rtol=1e-5)
    assert "gradient" not in model.endpoints
