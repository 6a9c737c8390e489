"""A torch module that runs in its owner's process is audited there, and left as it was."""

import copy
import random
import runpy
import threading

import numpy as np
import pytest
import torch
from torch import nn

import leakgauge
from helpers import opened, records
from leakgauge_models.training.starting_weights import find_start, restart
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
        given = {"model_options": {"output": output}, "fail_above_auc": 0.99, "accept_weak": True}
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


BUILDER = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(60, 32), nn.ReLU(), nn.Linear(32, 2))
"""


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    """A folder with N×3×20 standardised signals, and a module's code and weights."""
    folder, random = tmp_path_factory.mktemp("signals"), np.random.default_rng(0)
    x = random.normal(size=(200, 3, 20)).astype("f4")
    y = (x[:, 0, 0] + random.normal(size=200) > 0).astype(int)
    np.savez(folder / "members.npz", x=x[:100], y=y[:100])
    np.savez(folder / "non_members.npz", x=x[100:], y=y[100:])
    (folder / "net.py").write_text(BUILDER)
    torch.manual_seed(0)
    made = runpy.run_path(folder / "net.py")["build"]()
    adam = torch.optim.Adam(made.parameters(), 0.01)
    for _ in range(60):
        adam.zero_grad()
        nn.functional.cross_entropy(made(torch.tensor(x[:100])), torch.tensor(y[:100])).backward()
        adam.step()
    torch.save({"epoch": 60, "state_dict": nn.DataParallel(made).state_dict()}, folder / "last.pt")
    return folder, made(torch.tensor(x[:100])).softmax(1).numpy(force=True)


@pytest.mark.usefixtures("in_process")
@pytest.mark.long
def test_a_state_dict_is_served_on_plain_arrays_and_trained_again(signals, served_scores, tmp_path):
    folder, own = signals
    source, weights = f"{folder}/net.py:build", str(folder / "last.pt")
    files = {name: folder / f"{name}.npz" for name in ("members", "non_members")}
    served = served_scores(source, files["members"], weights=weights)
    np.testing.assert_allclose(served, own, atol=1e-5)
    given = {"pairs": 2, "methods": ["rmia", "imia-pgd"], "top": 10, **files}
    made = leakgauge.audit(source, weights=weights, out=tmp_path, **given).figures
    assert made["references"]["matched"] and made["auc"]["low"] > 0.6
    (assumed,) = made["references"]["assumed"]
    assert "from random weights" in assumed and "loss fell to the model's own" in assumed


def test_weights_that_do_not_fit_are_refused(signals, net, tmp_path):
    torch.save(net.state_dict(), tmp_path / "other.pt")
    with pytest.raises(leakgauge.LeakgaugeError, match=r"other\.pt does not fit the module"):
        opened(f"{signals[0]}/net.py:build", weights=str(tmp_path / "other.pt"))


def test_a_restarted_module_keeps_nothing_that_it_learned(net):
    restart(again := copy.deepcopy(net), find_start(net, None, [], "net"))
    for before, after in zip(net.parameters(), again.parameters(), strict=True):
        assert not (before == after).any()
