"""SeqMIA's attack model: an LSTM with attention, from metric sequences to membership."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge_models.common import Array

_UNITS = 50
_STEPS = 800
_BATCH = 128


class SequenceClassifier(nn.Module):
    def __init__(self, examples: Array) -> None:
        super().__init__()
        scaled = _log_scaled(torch.tensor(examples))
        self._mean = scaled.mean(dim=0)
        self._deviation = scaled.std(dim=0).clamp(min=1e-3)
        self.lstm = nn.LSTM(examples.shape[2], _UNITS, batch_first=True)
        self.head = nn.Linear(2 * _UNITS, 2)

    def forward(self, sequences: Tensor) -> Tensor:
        """[rows, steps, metrics] to logits [rows, 2]."""
        states, _ = self.lstm((_log_scaled(sequences) - self._mean) / self._deviation)
        last = states[:, -1]
        weights = torch.einsum("rtu,ru->rt", states, last).softmax(dim=1)
        context = torch.einsum("rt,rtu->ru", weights, states)
        logits: Tensor = self.head(torch.cat([last, context], dim=1))
        return logits

    @classmethod
    def fitted(
        cls, sequences: Array, member: Array, random: np.random.Generator
    ) -> "SequenceClassifier":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random.integers(2**62)))
            classifier = cls(sequences)
        inputs, wanted = torch.tensor(sequences), torch.tensor(member).long()
        # At most 20 passes, or it would learn a small set of candidates by heart.
        steps = min(_STEPS, 20 * math.ceil(len(inputs) / _BATCH))
        optimiser = torch.optim.Adam(classifier.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, steps)
        for rows in random.integers(len(inputs), size=(steps, _BATCH)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(classifier(inputs[rows]), wanted[rows]).backward()
            optimiser.step()
            schedule.step()
        return classifier

    def scores(self, sequences: Array) -> Array:
        """The log odds of membership [rows], from sequences [rows, steps, metrics]."""
        with torch.no_grad():
            logits = torch.cat([self(part) for part in torch.tensor(sequences).split(4096)])
        return (logits[:, 1] - logits[:, 0]).double().numpy()


def _log_scaled(metrics: Tensor) -> Tensor:
    """Takes logarithms, since members and non-members differ among small losses."""
    return (metrics.clamp(min=0) + 1e-6).log()
