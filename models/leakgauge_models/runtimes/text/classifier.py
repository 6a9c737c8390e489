"""A sequence classifier of transformers. With one output, it may be a regressor."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from leakgauge_models.common import Array, label_text
from leakgauge_models.common.errors import MultiLabel
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.runtimes.pytorch.modules import require_single_label
from leakgauge_models.runtimes.remarks import Remark
from leakgauge_models.runtimes.text.options import TextOptions
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks import Classification, Regression
from leakgauge_models.tasks.label_counts import look_multi_label, look_single_label

# The task of a head with one output, by the `problem_type` that transformers records.
_TASK_OF_ONE_OUTPUT = {"regression": Regression}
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
    def __init__(self, module: Any, tokenizer: Any, options: TextOptions) -> None:
        super().__init__(module, tokenizer, options)
        config = module.config
        require_single_label(config.problem_type)
        self.width = config.num_labels
        if config.num_labels > 1:
            self.task = Classification
            self.outputs = "logits"
            self.has_linear_head = not options.trust_remote_code  # which may end in anything
            names = tuple(label_text(config.id2label[place]) for place in range(config.num_labels))
            if not all(re.fullmatch(r"LABEL_\d+", name) for name in names):
                self.classes = names
        else:
            self.task = _TASK_OF_ONE_OUTPUT.get(config.problem_type)

    @property
    def can_pad(self) -> bool:
        tokenizer = self.tokenizer.inner
        pad_id = getattr(self.module.config, "pad_token_id", None)
        is_same_pad = pad_id is not None and tokenizer.pad_token_id == pad_id
        return is_same_pad and tokenizer.padding_side == "right"

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts = inputs[:, 0]
        counts = self.token_counts(texts.tolist())
        logits = np.empty((len(inputs), self.width or 1), np.float32)
        for rows in self.batches(counts):
            batch = self.tokenizer.padded(texts[rows].tolist())  # while others use the module
            with self.running(counts[rows].sum()):
                logits[rows] = self._logits(batch).numpy(force=True)
        return logits

    def direct_differences(self, texts: Sequence[str]) -> Array:
        ours = self.predict(cells.from_columns([texts]), None)
        theirs = []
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
        return self.scores_classes and self.module.config.problem_type is None

    def training_loss(self, texts: Sequence[str], labels: Array) -> torch.Tensor:
        logits = self._logits(self.tokenizer.padded(texts))
        wanted = torch.tensor(labels, device=logits.device)
        if self.width == 1:
            return ((logits[:, 0] - wanted.float()) ** 2).sum()
        return torch.nn.functional.cross_entropy(logits, wanted, reduction="sum")

    def _logits(self, tokens: Any) -> torch.Tensor:
        batch = tokens.to(self.module.device)
        # Zeros are the default of the models that take them, and the others refuse them.
        if "token_type_ids" in batch and not batch["token_type_ids"].any():
            del batch["token_type_ids"]
        logits: torch.Tensor = self.module(**batch).logits.float()
        return logits
