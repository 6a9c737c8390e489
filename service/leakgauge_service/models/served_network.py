"""A TARGET's network as the service runs it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.common.jobs import stop_if_unwanted
from leakgauge_models.networks.network import Network
from leakgauge_models.tasks import Gradients


class ServedNetwork(Network):
    """A network whose MLP runs in numpy, since torch's dispatch outweighs its two products."""

    def predict(self, inputs: Array) -> Array:
        if self.arch != "mlp" or self.device.type != "cpu":
            predict = super().predict
            return np.concatenate([predict(inputs[rows]) for rows in self._passes(inputs)])
        mean, deviation, w1, b1, w2, b2 = self._arrays
        # An overflow gives a logit that is not finite, which the core refuses.
        with np.errstate(all="ignore"):
            standard = np.subtract(self.encoded(inputs), mean, dtype=np.float32)
            standard /= deviation
            hidden = standard.reshape(len(inputs), -1) @ w1 + b1
            logits: Array = np.maximum(hidden, 0) @ w2 + b2
        return logits

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        differentiate = super().gradients
        parts = [
            differentiate(inputs[rows], labels[rows], of_confidence)
            for rows in self._passes(inputs)
        ]
        return Gradients(
            np.concatenate([part.logits for part in parts]),
            np.concatenate([part.loss for part in parts]),
            np.concatenate([part.gradient for part in parts]),
        )

    def _passes(self, inputs: Array) -> Iterator[slice]:
        """Yields the rows of each pass through the network, for as long as the caller waits."""
        for start in range(0, max(1, len(inputs)), self.rows_a_pass):
            stop_if_unwanted()
            yield slice(start, start + self.rows_a_pass)

    @cached_property
    def _arrays(self) -> list[Array]:
        """The MLP's normalisation, and then each layer's weights and biases."""
        layers = [weight.detach().numpy().T.copy() for weight in self.module.parameters()]
        return [self.module.mean.numpy(), self.module.deviation.numpy(), *layers]
