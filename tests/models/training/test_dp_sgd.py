"""DP-SGD's step against one worked out by hand, and its place in recipes."""

import itertools
import json

import numpy as np
import pytest
import scipy.stats
import torch
from opacus.accountants import PRVAccountant
from opacus.layers import DPLSTM
from torch import nn

from leakgauge import LeakgaugeError
from leakgauge.studies.artifacts import recipe_of
from leakgauge.studies.file import StudyModel
from leakgauge_models.common import rng_for
from leakgauge_models.networks.network import Network
from leakgauge_models.training import Recipe, dp_sgd, resolve_recipe
from leakgauge_models.training.loop import train
from leakgauge_models.training.noise import SecretNoise, SeededNoise
from leakgauge_models.training.privacy import Privacy


class Tied(nn.Module):
    """Uses a weight outside its layer, where a hook would miss it."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.first(x).relu_() @ self.first.weight)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.memory = kind(1, 2, batch_first=True)

    def forward(self, x):
        return self.memory(x[:, :, None])[0][:, -1]


def stack():
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(inplace=True), nn.Linear(5, 2))


def repeated():
    return nn.Sequential(layer := nn.Linear(4, 4), nn.Tanh(), layer, nn.Linear(4, 2))


def shared():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))
    module[1].weight = module[0].weight
    return module


def exported():
    free = ({0: torch.export.Dim.AUTO},)
    return torch.export.export(stack(), (torch.zeros(3, 4),), dynamic_shapes=free).module()


def one_epoch(module, x, y, privacy, batch_size, noise=None):
    training = dp_sgd.PrivateTraining(
        module,
        lambda inputs, labels: nn.functional.cross_entropy(
            module(inputs), labels, reduction="none"
        ),
        lambda rows: (x[rows], y[rows]),
        torch.optim.SGD(module.parameters()),
        privacy,
        records=len(x),
        batch_size=batch_size,
        epochs=1,
        noise=noise or SeededNoise(rng_for(0)),
    )
    training.epoch(itertools.repeat(1.0))
    training.finish()


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


@pytest.mark.parametrize(
    "build", [stack, repeated, shared, exported, Tied, lambda: Recurrent(DPLSTM)]
)
def test_a_step_is_the_mean_of_the_clipped_gradients(build, monkeypatch):
    monkeypatch.setattr(dp_sgd, "noise_multiplier", lambda *_: 0.0)
    monkeypatch.setattr(dp_sgd, "_ROWS_AT_ONCE", 5)
    torch.manual_seed(0)
    module, x, y = build(), 3 * torch.randn(12, 4), torch.arange(12) % 2
    losses = (nn.functional.cross_entropy(module(x[[n]]), y[[n]]) for n in range(12))
    each = torch.stack([flat(torch.autograd.grad(loss, module.parameters())) for loss in losses])
    norms, before = each.norm(dim=1, keepdim=True), flat(module.parameters())
    limit = norms.median().item()
    one_epoch(module, x, y, Privacy(epsilon=1, max_grad_norm=limit), 12)
    step = (each * (limit / norms).clamp(max=1)).mean(0)
    assert torch.allclose(before - flat(module.parameters()), step, atol=1e-5)
    assert build is exported or not any(part._forward_hooks for part in module.modules())


@pytest.mark.parametrize("is_secret", [False, True])
@pytest.mark.parametrize("layer", [nn.Identity, nn.Softsign])
@pytest.mark.parametrize("batch_size", [1, 5])
def test_every_step_adds_the_accountants_noise_also_to_an_empty_batch(
    layer, batch_size, is_secret, monkeypatch
):
    monkeypatch.setattr("os.urandom", rng_for(0).bytes)
    noise = SecretNoise() if is_secret else None
    module = nn.Sequential(nn.Linear(4000, 2, bias=False), layer())
    before, steps = flat(module.parameters()), 20 // batch_size
    privacy = Privacy(epsilon=1, max_grad_norm=3)
    one_epoch(module, torch.zeros(20, 4000), torch.arange(20) % 2, privacy, batch_size, noise)
    deviation = 3 * dp_sgd.noise_multiplier(privacy, steps, 1) * steps**0.5 / batch_size
    assert (flat(module.parameters()) - before).std() == pytest.approx(deviation, rel=0.03)


def test_another_accountant_agrees_that_the_budget_is_kept():
    (other := PRVAccountant()).history = [
        (dp_sgd.noise_multiplier(Privacy(epsilon=1), 10, 30), 0.1, 300)
    ]
    assert 0.85 < other.get_epsilon(1e-5) <= 1
    with pytest.raises(LeakgaugeError, match="Raise epsilon"):
        dp_sgd.noise_multiplier(Privacy(epsilon=0.01), 10, 30)


def test_all_unfit_layers_are_named_with_their_fixes():
    frozen = nn.BatchNorm1d(4).eval()
    module = nn.Sequential(nn.BatchNorm1d(4), frozen, nn.BatchNorm1d(4), Recurrent(nn.LSTM))
    named = r"BatchNorm1d \(0, 2\): use GroupNorm.* LSTM \(3.memory\): use opacus.layers.DPLSTM"
    with pytest.raises(LeakgaugeError, match=named):
        one_epoch(module, torch.zeros(4, 4), torch.zeros(4).long(), Privacy(epsilon=1), 4)


def test_a_recipe_without_epsilon_keeps_its_keys_and_one_with_it_records_the_claim(tmp_path):
    assert "delta" not in resolve_recipe("mlp").model_dump()
    resolve_recipe("mlp", epsilon=2).write(file := tmp_path / "recipe.json")
    assert json.loads(file.read_text())["delta"] == 1e-5
    assert Recipe.read(file) == recipe_of(StudyModel(arch="mlp", recipe={"epsilon": 2}))
    for bad, said in ({"delta": 0.1}, "need epsilon"), ({"epsilon": -1}, "greater than 0"):
        with pytest.raises(LeakgaugeError, match=said):
            resolve_recipe("mlp", **bad)


def test_a_private_network_has_group_norm_and_no_statistics_of_its_images(world, tmp_path):
    data = world.candidates.take(slice(20))
    network = train(resolve_recipe("cnn", epochs=1, epsilon=1), data.spec, data, rng_for(0))
    network.save(tmp_path / "model")
    loaded = Network.load(tmp_path / "model")
    assert np.array_equal(loaded.logits_of(data), network.logits_of(data))
    buffers = {name: each.item() for name, each in loaded.module.named_buffers()}
    assert buffers == {"mean": 0.5, "deviation": 0.25}


def test_the_systems_bytes_become_uniform_and_normal_numbers(monkeypatch):
    monkeypatch.setattr("os.urandom", rng_for(0).bytes)
    noise, like = SecretNoise(), torch.empty(200, 100)
    assert scipy.stats.kstest(noise.uniform(20_000), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(noise.normal(like).flatten(), "norm").pvalue > 0.01
    for byte in b"\x00", b"\xff":
        monkeypatch.setattr("os.urandom", lambda count, byte=byte: byte * count)
        assert 8 < noise.normal(like).abs().max() < 9
