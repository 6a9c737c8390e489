"""What text models of transformers share: a tokenizer, a context length, and batches by length."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128

from leakgauge_models.common import Array, LeakgaugeError, digest
from leakgauge_models.inputs import TEXT_INPUT
from leakgauge_models.runtimes.base import ModelOptions, Runtime
from leakgauge_models.runtimes.text import TextFormat
from leakgauge_models.runtimes.text.tokenizing import Tokenizer


class TextRuntime(TextFormat, Runtime):
    columns, is_heavy = TEXT_INPUT, True
    adapter: Mapping[str, Any] | None = None  # LoRA's settings, if it was tuned so
    max_tokens: int

    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions) -> None:
        positions = getattr(module.config.get_text_config(), "max_position_embeddings", None)
        self.module, self.tokenizer = module, Tokenizer(tokenizer, options.context, positions)
        self.max_tokens, self.base = self.tokenizer.max_tokens, options.base
        if tokenizer.vocab_size > (known := len(module.get_input_embeddings().weight)):
            raise LeakgaugeError(
                f"The tokenizer has {tokenizer.vocab_size:,} tokens, and the model {known:,}. "
                "Save the model with its own tokenizer."
            )
        if adapters := getattr(module, "peft_config", None):
            self.adapter = next(iter(adapters.values())).to_dict()
            self.base = self.base or self.adapter["base_model_name_or_path"]
        self.fingerprint = digest(_hash_of(module), self.tokenizer.fingerprint)
        self._rows_a_batch, self._lock = options.batch or 2**31, threading.Lock()

    @property
    def tokens_a_batch(self) -> int:
        return 2048

    @property
    def can_pad(self) -> bool:
        """Whether padding leaves its answers as they are."""
        return True

    def training_loss(self, texts: Sequence[str], labels: Array) -> torch.Tensor:
        """The summed loss of one batch, with its gradient."""
        raise NotImplementedError

    def token_counts(self, texts: Sequence[str]) -> Array:
        return self.tokenizer.counts(texts)

    def save(self, path: Path, example: Array) -> None:
        from leakgauge_models.runtimes.text.stored import save_stored

        save_stored(self, path)

    def batches(self, lengths: Array) -> Iterator[Array]:
        """Rows of like length, longest first, that fill a batch when padded to the first."""
        order, start = np.argsort(-lengths, kind="stable"), 0
        most = self._rows_a_batch if self.can_pad else 1
        while start < len(order):
            longest = int(np.clip(lengths[order[start]], 1, self.max_tokens))
            rows = order[start:][: np.clip(self.tokens_a_batch // longest, 1, most)]
            # Padding costs as much as text, so a far shorter one begins another batch.
            rows = rows[lengths[rows] >= min(0.8 * longest, longest - 8)]
            yield rows
            start += len(rows)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs the module for one caller at a time, so that only one batch's logits are held."""
        with self._lock, torch.inference_mode():
            was_training = self.module.training
            self.module.eval()
            try:
                yield
            finally:
                self.module.train(was_training)


def _hash_of(module: Any) -> str:
    hasher = xxh3_128()
    for weight in module.state_dict().values():
        hasher.update(weight.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return hasher.hexdigest()
