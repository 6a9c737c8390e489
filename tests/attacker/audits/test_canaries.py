"""A claimed ε beside the bound that canaries give."""

from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge_models.data import load_data
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
# The same training twice: through Opacus at ε = 1, and with neither clipping nor noise.
TRAINERS = """
import opacus, torch

def fit(x, y, private):
    x, y = torch.tensor(x).flatten(1) - 0.5, torch.tensor(y)
    model = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), len(x) // 4 + 1)
    trained = model
    if private:
        engine = opacus.PrivacyEngine(accountant="rdp")
        trained, optimizer, loader = engine.make_private_with_epsilon(
            module=model, optimizer=optimizer, data_loader=loader, epochs=10,
            target_epsilon=1, target_delta=1e-5, max_grad_norm=1,
        )
    for inputs, labels in (batch for _ in range(10) for batch in loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(trained(inputs), labels).backward()
        optimizer.step()
    weight, bias = (each.detach().numpy() for each in model.parameters())
    return lambda x: (x.reshape(len(x), -1) - 0.5) @ weight.T + bias

def correct(x, y):
    return fit(x, y, True)

def broken(x, y):
    return fit(x, y, False)
"""
QUICK = {"pairs": 2, "methods": ["loss"]}


@pytest.fixture
def images(world, tmp_path):
    data = world.candidates.take(slice(400))
    data = type(data)(data.x, data.y, data.ids, tuple(map(str, range(10))))
    files = {"members": tmp_path / "in.npz", "non_members": tmp_path / "out.npz"}
    for file, rows in zip(files.values(), (slice(200), slice(200, None)), strict=True):
        data.take(rows).save(file)
    return data.take(slice(200)), {**files, **QUICK, "out": tmp_path / "audit"}


@pytest.mark.parametrize("name", ["correct", "broken"])
def test_only_a_trainer_that_neither_clips_nor_adds_noise_passes_its_claim(name, images, tmp_path):
    (file := tmp_path / "own.py").write_text(TRAINERS)
    exec(TRAINERS, own := {})
    members, given = images
    model = own["broken"](members.inputs(), members.y)
    given |= {"fail_above": "100%", "accept_weak": True}  # only the claim is to decide the gate
    made = leakgauge.audit(model, trainer=f"{file}:{name}", epsilon=1, **given)
    found, is_broken = made.figures["guarantee"], name == "broken"
    assert (found["claimed_epsilon"], found["delta"], found["canaries"]) == (1, 1e-5, 1000)
    assert found["lower_bound"] > 1.5 if is_broken else found["lower_bound"] < 0.7
    assert found["violated"] == bool(made.figures["gate_failures"]) == is_broken
    assert ("claimed ε = 1 does not hold" in made.page.read_text()) == is_broken


def test_a_claim_alters_no_reference_and_a_modules_own_members_can_refute_it(images):
    members, given = images
    x, y = (
        torch.tensor(members.inputs()),
        torch.randint(10, (200,), generator=torch.Generator().manual_seed(0)),
    )
    for name, labels in ("members", y.numpy()), ("non_members", y.numpy()[::-1]):
        replace(load_data(given[name]), y=labels).save(given[name])
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(196, 10))
    fitted = LogisticRegression(C=1e4, max_iter=300).fit(x.flatten(1), y)
    module[1].weight.data, module[1].bias.data = map(
        torch.Tensor, (fitted.coef_, fitted.intercept_)
    )
    made = leakgauge.audit(module, epsilon=0.5, epochs=1, **given).figures
    found = made["guarantee"]
    assert "AdamW" in made["references"]["assumed"][0] and found["lower_bound"] is None
    assert found["records_bound"] > 0.5 and found["violated"]
    with pytest.raises(LeakgaugeError, match="test the model's own training"):
        leakgauge.audit(module, canaries=100, **given)


def test_canaries_need_no_claim_and_work_for_a_regressor(tmp_path):
    table = noisy_table(200).assign(label=lambda own: own["x0"] + own["x1"] ** 2)
    model, given = fit_first_half(DecisionTreeRegressor(), table), halves(table) | {"out": tmp_path}
    found = leakgauge.audit(model, canaries=200, **given, **QUICK).figures["guarantee"]
    assert found["claimed_epsilon"] is None and found["lower_bound"] > 1 and not found["violated"]
    for bad, said in [
        ({"canaries": 100, "pairs": 0}, "need --pairs"),
        ({"canaries": 5}, "--canaries is from 20"),
        ({"delta": 0.1}, "epsilon: Field required"),
        ({"epsilon": float("nan")}, "epsilon"),
    ]:
        with pytest.raises(LeakgaugeError, match=said):
            leakgauge.audit(model, **given, **bad)
