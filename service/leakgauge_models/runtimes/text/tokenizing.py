"""A tokenizer of transformers, with a context length."""

import copy
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.common import Array, InputsRefused, digest
from leakgauge_models.tasks.token_scores import UNKNOWN_END

USUAL_CONTEXT = 2048  # one text's logits then take 400 MB, for 50,000 entries


class Tokenized(NamedTuple):
    ids: list[int]
    ends: Array  # in the text
    cut: bool


class Tokenizer:
    def __init__(self, own: Any, context: int | None, positions: int | None) -> None:
        """Reads `context` tokens of a text, or else as many as is usual, if the model can."""
        limits = (
            (context, positions) if context else (USUAL_CONTEXT, positions, own.model_max_length)
        )
        self.max_tokens: int = min(limit for limit in limits if limit and limit > 0)
        # A copy and a lock, since each call sets the tokenizer's own truncation.
        self.own, self._lock = copy.deepcopy(own), threading.Lock()
        self.own.truncation_side = "right"

    @property
    def fingerprint(self) -> str:
        sample = self(["A test: naïve  tokens, 123.\n"])[0].ids
        return digest(sample, len(self.own), self.max_tokens)

    def __call__(self, texts: Sequence[str]) -> list[Tokenized]:
        """Tokenizes each text as the model's own library would, and cuts it to the context."""
        most, found = self.max_tokens, self._encoded(texts, self.own.is_fast)
        spans = found.get("offset_mapping") or [None] * len(texts)
        if not all(found["input_ids"]):
            raise InputsRefused("A text has no token that the model knows.", "a text has no tokens")
        return [
            Tokenized(ids[:most], _ends(own, len(ids))[:most], len(ids) > most)
            for ids, own in zip(found["input_ids"], spans, strict=True)
        ]

    def counts(self, texts: Sequence[str]) -> Array:
        """The tokens in each text, up to one past the context."""
        return np.array([*map(len, self._encoded(texts, False)["input_ids"])])

    def padded(self, texts: Sequence[str]) -> Any:
        """A batch of tensors, as a classifier takes it."""
        with self._lock:
            options = {"truncation": True, "max_length": self.max_tokens, "return_tensors": "pt"}
            return self.own([*texts], padding=len(texts) > 1, **options)

    def decoded(self, ids: Sequence[int], skip_special: bool = False) -> str:
        with self._lock:
            options = {"skip_special_tokens": skip_special, "clean_up_tokenization_spaces": False}
            return str(self.own.decode(ids, **options))

    def _encoded(self, texts: Sequence[str], with_offsets: bool) -> Any:
        with self._lock:
            options = {"max_length": self.max_tokens + 1, "return_offsets_mapping": with_offsets}
            return self.own([*texts], truncation=True, **options)


def _ends(spans: Sequence[tuple[int, int]] | None, count: int) -> Array:
    if spans is None:
        return np.full(count, UNKNOWN_END)
    return np.maximum.accumulate([end for _, end in spans])  # an added token's span is empty
