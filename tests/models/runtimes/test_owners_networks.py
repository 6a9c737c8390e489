"""Checkpoints and wrappers of torch networks, as their owners have them."""

import argparse
import collections
import shutil

import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import leakgauge
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes import ModelOptions, runtime_of
from owners import halves, noisy_table

TABLE = noisy_table(120) / 3
TABLE["label"] = (TABLE["label"] > 0).astype(int)
X, Y = TABLE[:60].drop(columns="label").to_numpy("f4"), TABLE["label"][:60].to_numpy()


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))


def checkpoint(folder, settings=None, **parts):
    """A file with the layout of Lightning's, whose wrapper has these parts."""
    stored = {"epoch": 1, "state_dict": nn.ModuleDict(parts).state_dict()}
    torch.save(stored | {"hyper_parameters": settings}, folder / "last.ckpt")
    return ModelOptions(weights=str(folder / "last.ckpt"))


class Marker:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return shutil.copy, (__file__, str(self.file))


@pytest.mark.parametrize("loss", ["loss", "criterion", "loss_fn"])
def test_a_checkpoint_loads_without_its_loss_and_its_settings(loss, tmp_path):
    own, weighted = network(), nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]))
    rates = collections.defaultdict(float, first=np.float64(0.1))
    settings = argparse.Namespace(data=tmp_path, rates=rates, mean=np.zeros(3))
    options = checkpoint(tmp_path, settings, model=own, **{loss: weighted})
    torch.testing.assert_close(runtime_of(network(), options).module.state_dict(), own.state_dict())


def test_loading_a_checkpoint_runs_none_of_its_code(tmp_path):
    runtime_of(network(), checkpoint(tmp_path, Marker(tmp_path / "ran"), model=network()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"head": nn.Linear(2, 2)}, "wrapper that also has 'head.weight'.*whole wrapper"),
        ({"ema": network()}, "more than once, as 'model', 'ema'"),
    ],
)
def test_a_wrapper_that_may_predict_otherwise_is_refused(other, message, tmp_path):
    with pytest.raises(LeakgaugeError, match=message):
        runtime_of(network(), checkpoint(tmp_path, model=network(), **other))


class Wrapper(ClassifierMixin, BaseEstimator):
    """Gives its network the numbers as they come, as skorch does."""

    def __init__(self, module=network):
        self.module = module

    def fit(self, x, y):
        self.module_ = self.module if isinstance(self.module, nn.Module) else self.module()
        self.classes_, adam = np.unique(y), torch.optim.Adam(self.module_.parameters(), 0.05)
        for _ in range(30):
            adam.zero_grad()
            logits = self.module_(torch.tensor(np.asarray(x)))
            nn.functional.cross_entropy(logits, torch.tensor(y)).backward()
            adam.step()
        return self

    def predict_proba(self, x):
        return self.module_(torch.tensor(np.asarray(x))).softmax(1).numpy(force=True)

    def predict(self, x):
        return self.predict_proba(x).argmax(1)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("form", ["estimator", "function"])
def test_a_float32_network_is_audited_on_the_doubles_of_a_csv_file(form, tmp_path):
    torch.manual_seed(0)
    model, given = make_pipeline(StandardScaler(), Wrapper()).fit(X, Y), {"pairs": 2}
    right = (model.predict(X) == Y).mean()
    if form == "function":
        model, given = (lambda x, own=model: own.predict_proba(np.asarray(x))), {"pairs": 0}
    files = halves(TABLE, tmp_path)
    made = leakgauge.audit(model, **files, **given, methods=["loss"], out=tmp_path / "out").figures
    assert made["checks"]["accuracy"]["members"] == right
    assert "failed to run" not in str(made["checks"]["warnings"])


@pytest.mark.usefixtures("in_process")
def test_a_wrapper_whose_clones_would_keep_its_training_is_not_cloned(tmp_path):
    model = Wrapper(network()).fit(X, Y)
    with pytest.raises(LeakgaugeError, match="weights that have seen the members"):
        leakgauge.audit(model, **halves(TABLE), pairs=2, methods=["rmia"], out=tmp_path)


class TwoInputs(nn.Linear):
    def forward(self, numbers, codes, mask=None):
        return super().forward(torch.cat([numbers, codes], 1))


@pytest.mark.parametrize("model", [TwoInputs(6, 2), lambda numbers, codes: numbers])
def test_a_model_with_two_inputs_is_refused_with_advice(model):
    with pytest.raises(LeakgaugeError, match=r"several inputs: 'numbers', 'codes'\. Wrap it"):
        opened(model, shape=(6,))
