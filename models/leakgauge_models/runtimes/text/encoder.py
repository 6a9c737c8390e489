"""A pretrained text model with no head, which gives each text's mean hidden state."""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.text.runtime import TextRuntime


class EncoderRuntime(TextRuntime):
    @property
    def can_pad(self) -> bool:
        tokenizer = self.tokenizer.inner
        return tokenizer.pad_token_id is not None and tokenizer.padding_side == "right"

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts = inputs[:, 0]
        found: dict[int, Array] = {}
        for rows in self.batches(self.token_counts(texts.tolist())):
            batch = self.tokenizer.padded(texts[rows].tolist()).to(self.module.device)
            with self.running():
                states = self.module(**batch).last_hidden_state.float()
                mask = batch["attention_mask"][..., None]
                means = (states * mask).sum(1) / mask.sum(1)
            found.update(zip(rows, means.numpy(force=True), strict=True))
        return np.stack([found[row] for row in range(len(texts))])
