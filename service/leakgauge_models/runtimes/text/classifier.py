"""A sequence classifier of transformers. With one output, it may be a regressor."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from leakgauge_models.common import Array, LeakgaugeError, label_text
from leakgauge_models.inputs import Columns
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks import Classification, Regression


class ClassifierRuntime(TextRuntime):
    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions) -> None:
        super().__init__(module, tokenizer, options)
        config = module.config
        if config.problem_type == "multi_label_classification":
            raise LeakgaugeError("The model gives several labels a text, and an audit takes one.")
        self.width = config.num_labels
        if config.num_labels > 1:
            self.task, self.outputs = Classification, "logits"
            names = tuple(label_text(config.id2label[n]) for n in range(config.num_labels))
            self.classes = None if all(re.fullmatch(r"LABEL_\d+", n) for n in names) else names
        elif config.problem_type == Regression.name:
            self.task = Regression

    @property
    def can_pad(self) -> bool:
        own, known = self.tokenizer.own, getattr(self.module.config, "pad_token_id", None)
        return known is not None and own.pad_token_id == known and own.padding_side == "right"

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts, logits = inputs[:, 0], np.empty((len(inputs), self.width or 1), np.float32)
        for rows in self.batches(self.token_counts(texts.tolist())):
            with self.running():
                logits[rows] = self._logits(texts[rows].tolist()).numpy(force=True)
        return logits

    def training_loss(self, texts: Sequence[str], labels: Array) -> torch.Tensor:
        wanted = torch.tensor(labels, device=(logits := self._logits(texts)).device)
        if self.width == 1:
            return ((logits[:, 0] - wanted.float()) ** 2).sum()
        return torch.nn.functional.cross_entropy(logits, wanted, reduction="sum")

    def _logits(self, texts: Sequence[str]) -> torch.Tensor:
        given = self.tokenizer.padded(texts).to(self.module.device)
        # Zeros are the default of the models that take them, and the others refuse them.
        if "token_type_ids" in given and not given["token_type_ids"].any():
            del given["token_type_ids"]
        logits: torch.Tensor = self.module(**given).logits.float()
        return logits
