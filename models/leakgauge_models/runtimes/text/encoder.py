"""A pretrained text model with no head, which gives each text's mean hidden state."""

from typing import Any

import numpy as np
import torch

from leakgauge_models.common import Array
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.text.runtime import TextRuntime


class EncoderRuntime(TextRuntime):
    @property
    def can_pad(self) -> bool:
        tokenizer = self.tokenizer.inner
        return tokenizer.pad_token_id is not None and tokenizer.padding_side == "right"

    def predict(self, inputs: Array, columns: Columns) -> Array:
        return self._means(inputs[:, 0], of_every_layer=False)[:, 0]

    def layer_means(self, texts: Array) -> Array:
        """Gives the mean hidden state of the embeddings and of each layer, [texts, layers, d]."""
        return self._means(texts, of_every_layer=True)

    def _means(self, texts: Array, of_every_layer: bool) -> Array:
        found: dict[int, Array] = {}
        for rows in self.batches(self.token_counts(texts.tolist())):
            batch = self.tokenizer.padded(texts[rows].tolist()).to(self.module.device)
            with self.running():
                output = self.module(**batch, output_hidden_states=of_every_layer)
                layers = _layers_of(output) if of_every_layer else [output.last_hidden_state]
                mask = batch["attention_mask"][..., None]
                means = [(states.float() * mask).sum(1) / mask.sum(1) for states in layers]
            found.update(zip(rows, torch.stack(means, 1).numpy(force=True), strict=True))
        return np.stack([found[row] for row in range(len(texts))])


def _layers_of(output: Any) -> list[torch.Tensor]:
    """Lists the hidden states that have a row for each token. Some models pool them on the way."""
    last = output.last_hidden_state
    every = output.get("hidden_states") or output.get("decoder_hidden_states") or [last]
    return [states for states in every if states.shape == last.shape]
