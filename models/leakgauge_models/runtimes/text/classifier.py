"""A sequence classifier of transformers. With one output, it may be a regressor."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from leakgauge_models.common import Array, label_text
from leakgauge_models.common.errors import MultiLabel
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.runtimes.base import ModelOptions, Remark
from leakgauge_models.runtimes.pytorch import require_single_label
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks import Classification, Regression
from leakgauge_models.tasks.label_counts import look_multi_label, look_single_label

_MULTI_LABEL_SIGN = (
    "The model does not record whether it is multi-label, and it answers as such a model does: "
    "many members get several labels, or none."
)
_NO_SIGN = (
    "The model does not record whether it is multi-label, and its answers do not rule that out. "
    "It was read as choosing one class."
)
_IF_SINGLE_LABEL = (
    "If it was trained to choose one class, set model.config.problem_type to "
    '"single_label_classification", and save that beside it with model.config.save_pretrained().'
)


class ClassifierRuntime(TextRuntime):
    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions) -> None:
        super().__init__(module, tokenizer, options)
        config = module.config
        require_single_label(config.problem_type)
        self.width = config.num_labels
        if config.num_labels > 1:
            self.task, self.outputs = Classification, "logits"
            names = tuple(label_text(config.id2label[n]) for n in range(config.num_labels))
            self.classes = None if all(re.fullmatch(r"LABEL_\d+", n) for n in names) else names
        elif config.problem_type == Regression.name:
            self.task = Regression

    @property
    def can_pad(self) -> bool:
        own, known = self.tokenizer.inner, getattr(self.module.config, "pad_token_id", None)
        return known is not None and own.pad_token_id == known and own.padding_side == "right"

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts, logits = inputs[:, 0], np.empty((len(inputs), self.width or 1), np.float32)
        for rows in self.batches(counts := self.token_counts(texts.tolist())):
            given = self.tokenizer.padded(texts[rows].tolist())  # while others use the module
            with self.running(counts[rows].sum()):
                logits[rows] = self._logits(given).numpy(force=True)
        return logits

    def direct_differences(self, texts: Sequence[str]) -> Array:
        ours, theirs = self.predict(cells.from_columns([texts]), None), []
        for text in texts:
            with self.running():
                theirs.append(self._logits(self.tokenizer.padded([text]))[0].numpy(force=True))
        return np.asarray(np.abs(ours - theirs).max(axis=1) / max(1, np.abs(ours).max()))

    def require_read_rightly(self, members: Array) -> None:
        super().require_read_rightly(members)
        if self._may_be_multi_label and look_multi_label(self.predict(members, None)):
            raise MultiLabel.since(_MULTI_LABEL_SIGN, _IF_SINGLE_LABEL)

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        if not self._may_be_multi_label or look_single_label(self.predict(members, None)):
            return []
        return [Remark(f"{_NO_SIGN} {_IF_SINGLE_LABEL}", is_doubt=True)]

    @property
    def _may_be_multi_label(self) -> bool:
        return self.task is Classification and self.module.config.problem_type is None

    def training_loss(self, texts: Sequence[str], labels: Array) -> torch.Tensor:
        logits = self._logits(self.tokenizer.padded(texts))
        wanted = torch.tensor(labels, device=logits.device)
        if self.width == 1:
            return ((logits[:, 0] - wanted.float()) ** 2).sum()
        return torch.nn.functional.cross_entropy(logits, wanted, reduction="sum")

    def _logits(self, tokens: Any) -> torch.Tensor:
        given = tokens.to(self.module.device)
        # Zeros are the default of the models that take them, and the others refuse them.
        if "token_type_ids" in given and not given["token_type_ids"].any():
            del given["token_type_ids"]
        logits: torch.Tensor = self.module(**given).logits.float()
        return logits
