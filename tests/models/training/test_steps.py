import copy

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR

from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.networks.architectures import mlp
from leakgauge_models.training import Recipe
from leakgauge_models.training.loop import train
from leakgauge_models.training.steps import autograd_step, learning_rates, mlp_adam_step


@pytest.mark.parametrize("steps", [1, 3, 4, 10, 333])
@pytest.mark.parametrize("schedule", ["one-cycle", "cosine"])
def test_rates_are_torchs(schedule, steps):
    optimiser = torch.optim.SGD([torch.zeros(1)], 0.02)
    theirs = CosineAnnealingLR(optimiser, steps)
    if schedule == "one-cycle":
        theirs = OneCycleLR(optimiser, 0.02, steps)
    recipe = Recipe(arch="mlp", epochs=1, schedule=schedule, learning_rate=0.02)
    for _, rate in zip(
        range(steps), learning_rates(recipe.schedule, recipe.learning_rate, steps), strict=True
    ):
        assert rate == pytest.approx(theirs.get_last_lr()[0], rel=1e-9)
        optimiser.step()
        theirs.step()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_mlps_step_by_hand_is_autograds(dtype):
    def forward(batch):
        if dtype is torch.float32:
            return twin(batch)
        first = twin[1]
        product = batch.flatten(1) @ first.weight.to(dtype).T
        return twin[2:](product.float() + first.bias)

    torch.manual_seed(0)
    twin, recipe = copy.deepcopy(net := mlp((1, 4, 4), 3)), Recipe(arch="mlp", epochs=1)
    recipe = recipe.changed(weight_decay=0.1)
    steps = mlp_adam_step(recipe, net), autograd_step(recipe, twin, forward)
    for rate in learning_rates(recipe.schedule, recipe.learning_rate, 20):
        batch, labels = torch.randn(25, 1, 4, 4).to(dtype), torch.randint(3, (25,))
        before = forward(batch)
        for step in steps:
            torch.testing.assert_close(step(batch, labels, rate), before)
    torch.testing.assert_close(net.state_dict(), twin.state_dict())


def test_an_epoch_gives_each_row_the_logits_of_its_own_step():
    data, epochs = load_data("fashion-mnist").take(slice(300)), []
    frozen = Recipe(arch="mlp", epochs=2, batch_size=50, learning_rate=1e-12)
    network = train(frozen, data.spec, data, rng_for(0), epochs.append)
    assert len(epochs) == 2
    for epoch in epochs:
        assert epoch.seen == pytest.approx(network.logits_of(data), abs=0.02)
        assert epoch.losses(data.y) == pytest.approx(data.spec.task.exact_loss(epoch.seen, data.y))
