"""The owner's torch modules, distilled and calibrated, and audited again from what was written."""

import json
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.special import softmax
from torch import nn

from helpers import opened, records
from leakgauge import LeakgaugeError
from leakgauge.remedies.new_model import write_model
from leakgauge_models.common import rng_for
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.own_modules import ModuleTrainer
from owners import halves, noisy_table
from remedy_steps import planned

TABLE = noisy_table(200, noise=0.3)
DISTILLATION = Distillation(folds=2, copies=2)
CURVE = Curve(slope=0.5, offsets=(("1", 1.5), ("0", -0.5)))
BUILDER = """
import torch

def build():
    model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    model[2].bias.data[0] = 3
    return model

def with_buffer():
    model = build()
    model.register_buffer("centres", torch.zeros(2, 6))
    return model

def train(x, y, epochs=4):
    return build()
"""
X = rng_for(0).normal(size=(64, 3)).astype("f4")


class Head(nn.Module):
    """Two layers that each give two numbers, and a function that makes the output of those."""

    def __init__(self, end):
        super().__init__()
        self.main, self.spare, self.end = nn.Linear(3, 2), nn.Linear(3, 2), end

    def forward(self, x):
        return self.end(self.main(5 * x), self.spare(5 * x))


def sure_of_itself():
    module = Head(lambda main, spare: main.softmax(1))
    module.main.weight.data *= 1000
    return module


@pytest.mark.parametrize(
    "build",
    [
        lambda: Head(lambda main, spare: main),
        lambda: Head(lambda main, spare: main.log_softmax(1)),
        lambda: nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()),
        sure_of_itself,
    ],
)
def test_a_curve_is_folded_into_the_layer_that_makes_the_logits(build):
    torch.manual_seed(0)
    model = opened(module := build(), records(X))
    keys, before = list(module.state_dict()), softmax(model.predict(X), axis=1)
    assert model.runtime.calibration_floor == 0
    assert (softmax(model.predict(X), axis=1) == before).all()
    model.runtime.calibrated(2, {"a": 1, "b": 0}, 0)
    expected = before**2 * [np.e, 1]
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(softmax(model.predict(X), axis=1), expected, atol=1e-5)
    assert list(module.state_dict()) == keys


@pytest.mark.parametrize(
    "end",
    [
        lambda main, spare: main + spare,
        lambda main, spare: main / 2,
        lambda main, spare: 9 * main.tanh(),
        lambda main, spare: main.flip(1),
    ],
)
def test_a_module_whose_logits_no_one_layer_makes_takes_no_curve(end):
    torch.manual_seed(0)
    assert opened(Head(end), records(X), outputs="logits").runtime.calibration_floor is None


def trainer_of(module, data, folder, **options):
    model = opened(module, data, **options)
    return ModuleTrainer.of(model, module, ModelOptions(**options), data, 40, folder)


@pytest.mark.parametrize("classes", [("a", "b"), ("b", "a")])
def test_a_student_learns_the_classes_in_its_own_order(classes, tmp_path):
    data, steps = records(X, 1 * (X[:, 0] > 0)), []
    plain = trainer_of(nn.Linear(3, 2), data, tmp_path, classes=classes, outputs="logits")
    trainer = plain.with_settings({"learning_rate": 0.1}).distilled(DISTILLATION)
    made = trainer.fit(data, np.ones(64, bool), rng_for(0), lambda: steps.append(1))
    assert (made.signals["logits"].argmax(axis=1) == data.y).mean() > 0.9
    assert len(steps) == trainer.steps
    assert plain.probed(data).calibration_floor == 0


def test_a_student_of_numbers_learns_them(tmp_path):
    table = TABLE.assign(label=TABLE["x0"] - TABLE["x1"])
    with planned(nn.Linear(6, 1), halves(table), tmp_path) as (plan, _):
        data = plan.audit.setup.records.candidates
        trainer = plan.trainer.with_settings({"epochs": 30, "learning_rate": 0.1})
        model = trainer.distilled(DISTILLATION).train_model(data, data, 0)
        assert plan.trainer.probed(data).calibration_floor is None
    assert np.abs(model.predict(data.inputs())[:, 0] - data.label_numbers).mean() < 0.1


@pytest.fixture
def code(tmp_path):
    (file := tmp_path / "own.py").write_text(BUILDER)
    exec(BUILDER, names := {})
    torch.manual_seed(0)
    return file, names


def given_as(form, code, folder):
    """Saves the owner's module. Gives MODEL and the other arguments."""
    file, names = code
    module, path = names["build"](), folder / f"own{form}"
    if form == ".pt2":
        rows = ({0: torch.export.Dim.AUTO},)
        torch.export.save(
            torch.export.export(module, (torch.zeros(3, 6),), dynamic_shapes=rows), path
        )
        return path, {}
    if form == ".pkl":
        path.write_bytes(pickle.dumps(module))
        return path, {"model_options": {"allow_pickle": True}}
    (torch.save if form == ".pt" else save_file)(module.state_dict(), path)
    return f"{file}:build", {"weights": path}


def hardened(model, folder, **more):
    """Writes a distilled and calibrated model. Gives its path and its trainer."""
    (out := folder / "new").mkdir()
    with planned(model, halves(TABLE), folder, **more) as (plan, _):
        trainer = (
            plan.trainer.with_settings({"epochs": 3}).distilled(DISTILLATION).calibrated(CURVE)
        )
        write_model(trainer, plan.audit.setup.records, model, 0, out)
    return next(out.iterdir()), trainer


def trainer_in_later_audit(model, folder, **more):
    with planned(model, halves(TABLE), folder / "later", **more) as (plan, _):
        return plan.trainer


@pytest.mark.parametrize("form", [".pt2", ".pt", ".safetensors", ".pkl"])
def test_a_later_audit_trains_as_the_written_module_was_trained(form, code, tmp_path):
    model, more = given_as(form, code, tmp_path)
    path, trainer = hardened(model, tmp_path, **more)
    if "weights" in more:
        more = {"weights": path}
        code[1]["build"]().load_state_dict((torch.load if form == ".pt" else load_file)(path))
    else:
        model = path
    later = trainer_in_later_audit(model, tmp_path, **more)
    assert later.stated_settings == trainer.stated_settings | {"shift": 0}
    assert (later.distillation, later.curve.slope) == (DISTILLATION, 0.5)
    assert [offset for _, offset in later.curve.offsets] == [-0.5, 1.5]


def test_a_note_is_not_believed_once_the_weights_have_changed(code, tmp_path):
    model, more = given_as(".pt", code, tmp_path)
    path, _ = hardened(model, tmp_path, **more)
    state = torch.load(path)
    state["2.bias"] += 3
    torch.save(state, path)
    later = trainer_in_later_audit(model, tmp_path, weights=path)
    assert later.distillation is None and later.goal is not None


@pytest.mark.parametrize("note", ["{", 7, json.dumps({"learned": "", "settings": {"epochs": 0}})])
def test_a_note_that_cannot_be_read_is_refused(note, code, tmp_path):
    module = code[1]["build"]()
    module.leakgauge_training = note
    with pytest.raises(LeakgaugeError, match="note of how harden trained it cannot be read"):
        trainer_in_later_audit(module, tmp_path)


def test_a_module_that_her_own_function_distilled_is_not_copied(code, tmp_path):
    path, _ = hardened(code[1]["build"](), tmp_path, trainer=f"{code[0]}:train")
    with pytest.raises(LeakgaugeError, match="distilled it with your own training function"):
        trainer_in_later_audit(path, tmp_path)


def test_no_buffer_of_the_owners_model_reaches_a_student_or_its_teachers(code, tmp_path):
    module = code[1]["with_buffer"]()
    module.centres += torch.tensor(TABLE.to_numpy()[:2, :6])
    torch.save(module.state_dict(), weights := tmp_path / "own.pt")
    path, _ = hardened(f"{code[0]}:with_buffer", tmp_path, weights=weights)
    assert not torch.load(path)["centres"].any()
    (tmp_path / "other").mkdir()
    with pytest.raises(LeakgaugeError, match="Distillation does not train 'centres'"):
        hardened(module, tmp_path / "other")
