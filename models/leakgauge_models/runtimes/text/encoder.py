"""A pretrained text model with no head, which gives each text's mean hidden state."""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.text.runtime import TextRuntime


class EncoderRuntime(TextRuntime):
    @property
    def can_pad(self) -> bool:
        own = self.tokenizer.inner
        return own.pad_token_id is not None and own.padding_side == "right"

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts, found = inputs[:, 0], dict[int, Array]()
        for rows in self.batches(self.token_counts(texts.tolist())):
            given = self.tokenizer.padded(texts[rows].tolist()).to(self.module.device)
            with self.running():
                states = self.module(**given).last_hidden_state.float()
                mask = given["attention_mask"][..., None]
                means = (states * mask).sum(1) / mask.sum(1)
            found.update(zip(rows, means.numpy(force=True), strict=True))
        return np.stack([found[row] for row in range(len(texts))])
