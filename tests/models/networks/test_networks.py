import numpy as np
import pytest
import torch

from leakgauge import LeakgaugeError
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.networks.architectures import ARCHITECTURES
from leakgauge_models.networks.network import Network
from leakgauge_models.tasks import Disclosure, ModelSpec
from leakgauge_models.training.augment import augment
from leakgauge_models.training.loop import train
from leakgauge_models.training.recipe import PRESETS, Recipe, resolve_recipe

# Millions of weights in the usual CIFAR-10 forms of these networks.
SIZES = {
    "resnet18": 11.17,
    "resnet50": 23.52,
    "vgg16": 14.73,
    "vgg19": 20.04,
    "wrn28-2": 1.47,
    "resnext29": 9.13,
    "densenet121": 6.96,
}
TEN = tuple("0123456789")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_each_architecture_trains_with_its_recipe(arch):
    data = load_data("fashion-mnist:auxiliary").take(slice(4))
    network = train(resolve_recipe(arch, epochs=1), data.spec, data, rng_for(0))
    assert np.isfinite(network.predict(data.inputs())).all()
    assert all(arch in recipes for recipes in PRESETS.values())
    if arch in SIZES:
        colour = ARCHITECTURES[arch]((3, 32, 32), 10)
        weights = sum(weight.numel() for weight in colour.parameters())
        assert weights / 1e6 == pytest.approx(SIZES[arch], abs=0.01)
        assert colour(torch.zeros(2, 3, 32, 32)).shape == (2, 10)


def test_the_cnn_learns_and_survives_its_file(tmp_path):
    data = load_data("fashion-mnist:auxiliary")
    recipe = resolve_recipe("cnn", preset="well-generalised", epochs=3).changed(shift=1)
    network = train(recipe, data.spec, data.take(slice(1500)), rng_for(0))
    held_out = data.take(slice(1500, None))
    assert (network.logits_of(held_out).argmax(axis=1) == held_out.y).mean() > 0.6
    network.save(tmp_path / "model")
    loaded = Network.load(tmp_path / "model")
    assert loaded.fingerprint == network.fingerprint
    np.testing.assert_array_equal(loaded.logits_of(held_out), network.logits_of(held_out))


def test_gradients_match_torchs_own_loss():
    network = Network("mlp", ModelSpec(shape=(5,), classes=TEN))
    inputs, labels = rng_for(0).random((3, 5), np.float32), np.array([0, 4, 9])
    tensor = torch.tensor(inputs, requires_grad=True)
    loss = torch.nn.CrossEntropyLoss(reduction="none")(network.module(tensor), torch.tensor(labels))
    loss.sum().backward()
    plain, scaled = (network.gradients(inputs, labels, flag) for flag in (False, True))
    np.testing.assert_allclose(plain.loss, loss.detach(), rtol=1e-5)
    np.testing.assert_allclose(plain.gradient, tensor.grad, atol=1e-6)
    rest = -np.expm1(-plain.loss)[:, None]
    np.testing.assert_allclose(scaled.gradient * rest, tensor.grad, atol=1e-6)


def test_augmentation_gives_exactly_the_flips_and_shifts_asked_for():
    image = torch.arange(25.0).view(1, 1, 5, 5)
    recipe = Recipe(arch="cnn", epochs=1, flip=True, shift=1)
    seen = augment(image.expand(500, -1, -1, -1), recipe, torch.Generator().manual_seed(0))
    crops = [
        np.pad(source, 1, mode="edge")[top : top + 5, left : left + 5].tobytes()
        for source in (image.numpy()[0, 0], image.numpy()[0, 0, :, ::-1])
        for top in range(3)
        for left in range(3)
    ]
    assert {each.numpy().tobytes() for each in seen} == set(crops)


def test_a_misspelt_recipe_key_is_named(tmp_path):
    (tmp_path / "r.json").write_text('{"arch": "mlp", "epochs": 1, "learning_rat": 1}')
    with pytest.raises(LeakgaugeError, match="unknown key 'learning_rat'"):
        resolve_recipe(recipe=tmp_path / "r.json")


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ({}, [0.64, 0.32, 0.04]),
        ({"top_k": 2}, [0.64, 0.32, 0]),
        ({"decimals": 1}, [0.6, 0.3, 0]),
        ({"temperature": 0.5}, np.array([256, 64, 1]) / 321),
        ({"temperature": 0.5, "top_k": 1, "decimals": 2}, [0.8, 0, 0]),
        ({"label_only": True}, [1, 0, 0]),
    ],
)
def test_disclosure_policies_compose(policy, served):
    shown = Disclosure(**policy).probabilities(np.log([[0.64, 0.32, 0.04]]), rng_for(0))
    np.testing.assert_allclose(shown, [served], rtol=1e-6)


def test_noise_has_its_stated_deviation():
    shown = Disclosure(noise=2).probabilities(np.zeros((4000, 2)), rng_for(0))
    assert np.log(shown[:, 0] / shown[:, 1]).std() == pytest.approx(2 * 2**0.5, rel=0.05)
