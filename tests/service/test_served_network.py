"""The MLP in numpy, against the same weights in torch."""

import numpy as np
import pytest
import torch

from leakgauge_models.common import rng_for
from leakgauge_models.networks.network import Network
from leakgauge_models.tasks import ModelSpec
from leakgauge_service.models.served_network import ServedNetwork


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("shape", [(5,), (3, 4, 3)])
def test_each_feature_or_channel_has_its_own_normalisation(shape, rows):
    network = ServedNetwork("mlp", ModelSpec(shape=shape, classes=("a", "b", "c")))
    steps = torch.arange(1.0, shape[0] + 1).reshape(network.module.mean.shape)
    network.module.mean.copy_(steps / 10)
    network.module.deviation.copy_(steps / 3)
    inputs = rng_for(0).random((rows, *shape), np.float32)
    expected = Network.predict(network, inputs)
    np.testing.assert_allclose(network.predict(inputs), expected, atol=1e-5)
