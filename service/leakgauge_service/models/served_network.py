"""A TARGET's network as the service runs it."""

from functools import cached_property

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.networks.network import Network


class ServedNetwork(Network):
    """A network whose MLP runs in numpy, since torch's dispatch outweighs its two products."""

    def predict(self, inputs: Array) -> Array:
        if self.arch != "mlp" or self.device.type != "cpu":
            return super().predict(inputs)
        mean, deviation, w1, b1, w2, b2 = self._arrays
        # An overflow gives a logit that is not finite, which the core refuses.
        with np.errstate(all="ignore"):
            standard = np.subtract(self.encoded(inputs), mean, dtype=np.float32)
            standard /= deviation
            hidden = standard.reshape(len(inputs), -1) @ w1 + b1
            logits: Array = np.maximum(hidden, 0) @ w2 + b2
        return logits

    @cached_property
    def _arrays(self) -> list[Array]:
        layers = [weight.detach().numpy().T.copy() for weight in self.module.parameters()]
        return [self.module.mean.numpy(), self.module.deviation.numpy(), *layers]
