"""The ε that is stated for a written model covers all that its file holds."""

import os
import runpy

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch import nn

from leakgauge import LeakgaugeError
from leakgauge_models.common import rng_for
from leakgauge_models.data.membership import write_membership
from leakgauge_models.networks.network import Network
from leakgauge_models.training import dp_sgd, resolve_recipe
from leakgauge_models.training.loop import train
from leakgauge_service.models.target_folder import train_target
from owners import halves, noisy_table
from remedy_steps import planned, written

TABLE = noisy_table(120)
PATIENTS = TABLE.assign(ward=np.array(["east", "west", "north"])[np.arange(120) % 3])
PATIENTS = PATIENTS[["ward", *TABLE.columns]]
BRIEF = resolve_recipe("mlp", epochs=1, epsilon=1)
OWN_CODE = """
import numpy as np
import torch
from torch import nn

class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(6))
        self.gain = nn.Parameter(torch.ones(6))
        self.first, self.last = nn.Linear(6, 8).requires_grad_(False), nn.Linear(8, 2)
        self.last.bias.data[0] = 3

    def forward(self, x):
        return self.last(self.first(self.gain * (x - self.centre)))

def build():
    return Scaled()

def noisy(noise):
    model = nn.Linear(6, 2)
    model.weight.data, model.bias.data = torch.as_tensor(noise).float(), torch.tensor([9.0, 0])
    return model

def careful(x, y, epsilon=8, seed=0):
    if seed is not None:
        torch.manual_seed(seed)
    return noisy(torch.randn(2, 6))

def replays_its_seed(x, y, epsilon=8):
    twin = torch.Generator().manual_seed(torch.initial_seed())
    return noisy(torch.randn(2, 6) - torch.randn(2, 6, generator=twin))

def needs_a_seed(x, y, epsilon=8, seed=0):
    torch.manual_seed(seed)
    return noisy(torch.randn(2, 6))

def seeds_late(x, y, epsilon=8):
    start = torch.randn(2, 6)
    torch.manual_seed(42)
    return noisy(start + torch.randn(2, 6))

def has_a_fixed_generator(x, y, epsilon=8):
    return noisy(np.random.default_rng(42).normal(size=(2, 6)))
"""


@pytest.fixture
def own_code(tmp_path):
    (file := tmp_path / "private.py").write_text(OWN_CODE)
    return file


def trained_on_first(count, table, folder):
    """The file of a private target whose members are the table's first rows."""
    folder.mkdir(exist_ok=True)
    ids = np.array([f"P{number}" for number in range(len(table))])
    table.set_index(ids).to_csv(folder / "table.csv", index_label="id")
    write_membership(truth := folder / "truth.csv", ids, np.arange(len(table)) < count)
    train_target(str(folder / "table.csv"), BRIEF, folder / "target", membership=truth)
    return folder / "target" / "model.safetensors"


def all_but_weights(file):
    with safe_open(file, "numpy") as opened:
        scales = [opened.get_tensor(f"weights.{name}").tolist() for name in ("mean", "deviation")]
        return opened.metadata(), scales


def test_adam_updates_a_convolutional_network_as_the_unfused_optimiser_does(world, monkeypatch):
    data, adam = world.candidates.take(slice(16)), torch.optim.AdamW
    recipe = resolve_recipe("cnn", epochs=2, epsilon=8)
    recipe = recipe.changed(optimiser="adam", learning_rate=0.01)
    fused = train(recipe, data.spec, data, rng_for(0)).module.state_dict()
    monkeypatch.setattr(torch.optim, "AdamW", lambda weights, fused, **rest: adam(weights, **rest))
    plain = train(recipe, data.spec, data, rng_for(0)).module.state_dict()
    torch.testing.assert_close(fused, plain, atol=1e-3, rtol=0)


def test_no_scale_range_or_category_of_a_target_comes_from_a_member(tmp_path):
    unusual = PATIENTS.copy()
    unusual.loc[:9, ["ward", "x1"]] = "leprosy", 987654.0
    first = trained_on_first(60, PATIENTS, tmp_path / "usual")
    second = trained_on_first(60, unusual, tmp_path / "unusual")
    assert all_but_weights(first) == all_but_weights(second)
    assert Network.load(first).encoder.columns[0].levels == ("east", "north", "west")


def test_a_target_does_not_quote_one_non_member_either(tmp_path):
    unusual = PATIENTS.copy()
    unusual.loc[119, ["ward", "x1"]] = "leprosy", 987654.0
    described = str(all_but_weights(trained_on_first(60, unusual, tmp_path)))
    assert "leprosy" not in described and "98765" not in described


def test_a_target_that_only_its_members_could_describe_is_refused(tmp_path):
    with pytest.raises(LeakgaugeError, match="from the non-members, and there are 0"):
        trained_on_first(120, PATIENTS, tmp_path)
    rare = PATIENTS.assign(label=np.where(PATIENTS.index == 0, 2, PATIENTS["label"]))
    with pytest.raises(LeakgaugeError, match="fewer than 20 members have the label '2'"):
        trained_on_first(60, rare, tmp_path)


def test_every_number_of_a_targets_noise_and_lots_is_from_the_system(tmp_path, monkeypatch):
    sizes, system = [], os.urandom
    monkeypatch.setattr(os, "urandom", lambda count: sizes.append(count) or system(count))
    network = Network.load(trained_on_first(60, PATIENTS, tmp_path))
    drawn = [60, *(weight.numel() for weight in network.module.parameters())]
    assert {8 * count for count in drawn} <= {*sizes}


def written_privately(file, state, folder, monkeypatch):
    """The weights that DP-SGD writes for a model with this state, with all chance held still."""
    torch.save(state, weights := folder / "own.pt")
    with planned(f"{file}:build", halves(TABLE), folder, 1, weights=weights) as (plan, given):
        option = plan.ladders[-1][0]
        option.settings.update(epochs=1, learning_rate=1e-30)
        with monkeypatch.context() as patch:
            patch.setattr(dp_sgd, "noise_multiplier", lambda *_: 0.0)
            return torch.load(written(plan, given, option))


def test_a_module_takes_nothing_from_the_owners_weights(own_code, tmp_path, monkeypatch):
    torch.manual_seed(0)
    state = runpy.run_path(str(own_code))["build"]().state_dict()
    state["centre"] += 0.37
    state["gain"] *= 0.1
    new = written_privately(own_code, state, tmp_path, monkeypatch)
    assert not new["centre"].any() and new["gain"].eq(1).all()
    assert not new["first.weight"].equal(state["first.weight"])


def test_a_module_whose_untrained_parts_have_no_public_source_is_refused(own_code, tmp_path):
    module = runpy.run_path(str(own_code))["build"]()
    module.spread = torch.ones(6)
    named = r"does not train 'first.weight', 'first.bias', 'centre', 'spread'.*--weights"
    with pytest.raises(LeakgaugeError, match=named), planned(module, halves(TABLE), tmp_path, 1):
        pass


def written_by(name, file, folder):
    model = nn.Linear(6, 2)
    model.bias.data[0] = 9
    with planned(model, halves(TABLE), folder, 1, trainer=f"{file}:{name}") as (plan, given):
        return torch.export.load(written(plan, given, plan.ladders[-1][0])).state_dict["weight"]


def test_a_trainers_noise_follows_from_no_seed(own_code, tmp_path):
    assert written_by("replays_its_seed", own_code, tmp_path).any()
    assert not written_by("careful", own_code, tmp_path).equal(
        written_by("careful", own_code, tmp_path)
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("needs_a_seed", "failed: TypeError.*seed=None"),
        ("seeds_late", "seeds torch's generator"),
        ("has_a_fixed_generator", "the same model twice"),
    ],
)
def test_a_trainer_whose_noise_has_a_seed_is_refused(name, message, own_code, tmp_path):
    with pytest.raises(LeakgaugeError, match=message):
        written_by(name, own_code, tmp_path)
