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
        if self._arrays is None:
            predict = super().predict
            return np.concatenate([predict(inputs[rows]) for rows in self._passes(inputs)])
        mean, deviation, w1, b1, w2, b2 = self._arrays
        # An overflow gives a logit that is not finite, which the core refuses.
        with np.errstate(all="ignore"):
            features = self.encoded(inputs).reshape(len(inputs), -1)
            standard = np.subtract(features, mean, dtype=np.float32)
            standard /= deviation
            logits: Array = np.maximum(standard @ w1 + b1, 0) @ w2 + b2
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
    def _arrays(self) -> list[Array] | None:
        """The MLP's normalisation, and then each layer's weights and biases, all as matrices.

        None for a network that runs in torch.
        """
        if self.arch != "mlp" or self.device.type != "cpu":
            return None
        shape = (self.encoder.width,) if self.encoder else self.spec.shape
        normalisation = [
            np.broadcast_to(values.numpy(), shape).flatten()
            for values in (self.module.mean, self.module.deviation)
        ]
        layers = [weight.detach().numpy().T.copy() for weight in self.module.parameters()]
        return [np.atleast_2d(array) for array in (*normalisation, *layers)]
