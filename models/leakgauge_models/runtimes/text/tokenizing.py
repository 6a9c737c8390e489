"""A tokenizer of transformers, with a context length."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.common import Array, InputsRefused, digest
from leakgauge_models.common.sharing import Turns
from leakgauge_models.runtimes.text.special_tokens import SpecialTokens
from leakgauge_models.tasks.token_scores import UNKNOWN_END

USUAL_CONTEXT = 2048  # one text's logits then take 400 MB, for 50,000 entries
_CHARACTERS_AT_ONCE = 2**15
_CHARACTERS_A_TOKEN = 8  # more than ordinary text has
_MARGIN_TOKENS = 128  # cutting a text changes only the tokens of its last word
Fields = dict[str, list[Any]]  # of one text: its ids, and other lists with a value for each token


class Tokenized(NamedTuple):
    ids: list[int]
    ends: Array  # in the text
    cut: bool


class Tokenizer:
    """Wraps a tokenizer so that several threads can use it, and cuts texts to the context."""

    def __init__(self, tokenizer: Any, context: int | None, positions: int | None) -> None:
        """Reads `context` tokens of a text, or the usual number, up to the model's `positions`."""
        if context:
            limits = [context, positions]
        else:
            limits = [USUAL_CONTEXT, positions, tokenizer.model_max_length]
        self.max_tokens: int = min(limit for limit in limits if limit and limit > 0)
        # A copy and a lock, since each call sets the tokenizer's own truncation.
        self.inner = copy.deepcopy(tokenizer)
        self.inner.truncation_side = "right"
        self._turns = Turns()
        self._for_long_texts: Any = None
        self._long_turns = Turns()
        self.special = SpecialTokens.of(self.inner)

    @property
    def fingerprint(self) -> str:
        sample = self(["A test: naïve  tokens, 123.\n"])[0].ids
        return digest(sample, len(self.inner), self.max_tokens)

    def __call__(self, texts: Sequence[str]) -> list[Tokenized]:
        """Tokenizes each text as the model's own library would, and cuts it to the context."""
        most = self.max_tokens
        found = []
        for fields in self._encoded(texts, most + 1, self.inner.is_fast):
            ids = fields["input_ids"]
            if not ids:
                raise InputsRefused(
                    "A text has no token that the model knows.", "a text has no tokens"
                )
            ends = _ends(fields.get("offset_mapping"), len(ids))
            found.append(Tokenized(ids[:most], ends[:most], len(ids) > most))
        return found

    def counts(self, texts: Sequence[str]) -> Array:
        """Counts the tokens in each text, up to one past the context."""
        encoded = self._encoded(texts, self.max_tokens + 1)
        return np.array([len(fields["input_ids"]) for fields in encoded])

    def padded(self, texts: Sequence[str]) -> Any:
        """Makes a batch of tensors, as a classifier takes it."""
        encoded = self._encoded(texts, self.max_tokens)
        return self.inner.pad(encoded, padding=len(texts) > 1, return_tensors="pt")

    def decoded(self, ids: Sequence[int], skip_special: bool = False) -> str:
        with self._turns.taken():
            options = {"skip_special_tokens": skip_special, "clean_up_tokenization_spaces": False}
            return str(self.inner.decode(ids, **options))

    def names(self, ids: Sequence[int]) -> dict[int, str]:
        """Returns the text of each of these tokens, decoded alone."""
        with self._turns.taken():
            texts = self.inner.batch_decode([[n] for n in ids], clean_up_tokenization_spaces=False)
        return dict(zip(ids, texts, strict=True))

    def start_of(self, text: str) -> str:
        """Keeps as much of a text as fills the context, and a margin. More would only cost time."""
        enough = self.max_tokens + _MARGIN_TOKENS
        length = enough * _CHARACTERS_A_TOKEN
        while length < len(text):
            with self._taken_for(length) as tokenizer:
                ids = tokenizer(text[:length], truncation=True, max_length=enough)["input_ids"]
            if len(ids) == enough:
                return text[:length]
            length *= 2
        return text

    @contextmanager
    def _taken_for(self, characters: int) -> Iterator[Any]:
        """Yields the tokenizer. A very long text gets a second copy, and so holds up no other."""
        if characters <= _CHARACTERS_AT_ONCE:
            with self._turns.taken():
                yield self.inner
            return
        with self._long_turns.taken():
            if self._for_long_texts is None:
                with self._turns.taken():
                    self._for_long_texts = copy.deepcopy(self.inner)
            yield self._for_long_texts

    def _encoded(self, texts: Sequence[str], most: int, with_offsets: bool = False) -> list[Fields]:
        """Tokenizes each text. A special token that the text spells out is not added again."""
        encoded = []
        for group in _in_groups([self.start_of(text) for text in texts]):
            encoded += self._encoded_group(group, most, with_offsets)
        return encoded

    def _encoded_group(self, texts: Sequence[str], most: int, with_offsets: bool) -> list[Fields]:
        options = {"truncation": True, "max_length": most, "return_offsets_mapping": with_offsets}
        # A template that writes the first token writes all of them.
        has_start = [self.special.is_at_start(text) for text in texts]
        found: dict[int, Fields] = {}
        for is_templated in set(has_start):
            rows = [row for row in range(len(texts)) if has_start[row] == is_templated]
            some = [texts[row] for row in rows]
            with self._taken_for(sum(map(len, some))) as tokenizer:
                batch = tokenizer(some, add_special_tokens=not is_templated, **options)
            for place, row in enumerate(rows):
                found[row] = {name: values[place] for name, values in batch.items()}
                if not is_templated and self.special.is_at_end(texts[row]):
                    found[row] = _with_one_end(found[row], self.special.count_after)
        return [found[row] for row in range(len(texts))]


def _in_groups(texts: Sequence[str]) -> Iterator[list[str]]:
    """Yields runs of texts that are quick to tokenize, so that other callers get a turn between."""
    group: list[str] = []
    characters = 0
    for text in texts:
        if group and characters + len(text) > _CHARACTERS_AT_ONCE:
            yield group
            group = []
            characters = 0
        group.append(text)
        characters += len(text)
    if group:
        yield group


def _with_one_end(fields: Fields, added: int) -> Fields:
    """Drops the tokens that were added after a text's own last, unless that was cut off."""
    ids = fields["input_ids"]
    if len(ids) <= added or ids[-added - 1] != ids[-1]:
        return fields
    return {name: values[:-added] for name, values in fields.items()}


def _ends(spans: Sequence[tuple[int, int]] | None, count: int) -> Array:
    if spans is None:
        return np.full(count, UNKNOWN_END)
    return np.maximum.accumulate([end for _, end in spans])  # an added token's span is empty
