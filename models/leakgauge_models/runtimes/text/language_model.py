"""A causal language model of transformers: it scores tokens, and continues texts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from leakgauge_models.common import Array, InputsRefused, stacked
from leakgauge_models.common.sharing import Room
from leakgauge_models.data import TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.runtimes.base import ModelOptions, Remark
from leakgauge_models.runtimes.text.generation import Generated, generate
from leakgauge_models.runtimes.text.last_layer import states_before
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks import LanguageModelling
from leakgauge_models.tasks.completions import Completion, CompletionOptions, Token
from leakgauge_models.tasks.token_scores import HIDDEN, TokenScores, mean_over, row_of

T = TypeVar("T")
LogitsAt = Callable[[slice], Tensor]  # gives one text's logits at these places
_LOGITS_A_BATCH, _IGNORED = 2**25, -100  # 128 MiB as float32
_PLACES_AT_ONCE, _LONG_TEXT = 128, 256  # tokens
_CLEAR_GAIN, _MOST_TEXTS = 0.05, 0.8  # in nats a token, and the share of texts that gain


class LanguageModelRuntime(TextRuntime):
    task = LanguageModelling

    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions) -> None:
        super().__init__(module, tokenizer, options)
        self._room_to_generate, self._can_put_off_logits = Room(self.max_tokens), True

    @property
    def schema(self) -> TableSchema:
        return UNLABELLED_TEXTS

    @property
    def tokens_a_batch(self) -> int:
        return int(_LOGITS_A_BATCH // self.module.config.get_text_config().vocab_size)

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts = self.tokenizer(inputs[:, 0].tolist())
        scores = self._read(
            [text.ids for text in texts], lambda _, logits, ids: self._scores(logits, ids)
        )
        pairs = zip(texts, scores, strict=True)
        return stacked([row_of(text.ends, *own, text.cut) for text, own in pairs])

    def direct_differences(self, texts: Sequence[str]) -> Array:
        ours, differences = TokenScores(self.predict(cells.from_columns([texts]), None)).means, []
        for text, mean in zip(self.tokenizer(texts), ours, strict=True):
            if len(text.ids) > 1:
                ids, mask = self._padded([text.ids])
                with self.running():
                    logits = self.module(input_ids=ids, attention_mask=mask).logits
                # Counted from the end, since some adapters put virtual tokens before the text.
                own = logits[0, -len(text.ids) : -1].float()
                loss = torch.nn.functional.cross_entropy(own, ids[0, 1:])
                differences.append(abs(float(loss) + mean))
        return np.array(differences)

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        special = self.tokenizer.special
        texts = [*filter(special.start, members[:, 0])]
        if not texts:
            return []
        once = TokenScores(self.predict(cells.from_columns([texts]), None))
        doubled = [f"{special.first}{text}" for text in texts]
        twice = TokenScores(self.predict(cells.from_columns([doubled]), None))
        # The second of the two is not one of the text's own tokens.
        own_tokens = twice.scored & (np.arange(twice.ranks.shape[1]) > 1)
        gains = mean_over(twice.filled, own_tokens, HIDDEN) - once.means
        if gains.mean() < _CLEAR_GAIN or (gains > 0).mean() < _MOST_TEXTS:
            return []
        text = (
            f"The texts start with {special.first}, so no second one was added, but the model fits "
            "its members better with two. If training added one, write it twice in both files."
        )
        return [Remark(text, is_doubt=True)]

    def training_loss(self, texts: Sequence[str], labels: Array) -> Tensor:
        ids, mask = self._padded([text.ids for text in self.tokenizer(texts)])
        following = ids.masked_fill(mask == 0, _IGNORED).roll(-1, 1)
        following[:, -1] = _IGNORED
        logits = self._logits(ids, mask).flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, following.flatten(), reduction="sum")

    def complete(self, prompt: list[str], options: CompletionOptions) -> list[Completion]:
        prompts = self.tokenizer(prompt)
        if any(
            each.cut or len(each.ids) + options.max_tokens > self.max_tokens for each in prompts
        ):
            said = f"the prompt and max_tokens may be {self.max_tokens} tokens together"
            raise InputsRefused(f"Too long: {said}.", said)
        made = [self._generated(each.ids, options) for each in prompts]
        tokens: Sequence[tuple[Token, ...] | None] = [None] * len(prompt)
        if (count := options.logprobs) is not None:
            wholes = [own.ids + new.ids for own, new in zip(prompts, made, strict=True)]
            starts = [0 if options.echo else len(own.ids) for own in prompts]
            tokens = self._read(
                wholes, lambda row, logits, ids: self._tokens(logits, ids, starts[row], count)
            )
        return [
            Completion(
                given + new.text if options.echo else new.text,
                len(own.ids),
                len(new.ids),
                new.finish_reason,
                scored,
            )
            for given, own, new, scored in zip(prompt, prompts, made, tokens, strict=True)
        ]

    def _generated(self, prompt: list[int], options: CompletionOptions) -> Generated:
        # A text that is being continued holds a cache of its tokens, also while it waits.
        with self._room_to_generate.taken(len(prompt) + options.max_tokens):
            return generate(self, prompt, options)

    def _read(
        self, texts: Sequence[list[int]], read: Callable[[int, LogitsAt, Tensor], T]
    ) -> list[T]:
        """Runs texts in batches, and keeps only what `read` makes of each row, logits and ids."""

        def of_batch(rows: Array) -> Iterator[tuple[int, T]]:
            ids, mask = self._padded([texts[row] for row in rows])
            for row, logits_at, own in zip(rows, self._logits_by_row(ids, mask), ids, strict=True):
                yield row, read(row, logits_at, own[: len(texts[row])])

        found: dict[int, T] = {}
        for rows in self.batches(lengths := np.array([*map(len, texts)])):
            with self.running(lengths[rows].sum()):
                found.update(of_batch(rows))
        return [found[row] for row in range(len(texts))]

    def _logits_by_row(self, ids: Tensor, mask: Tensor) -> list[LogitsAt]:
        """Runs a batch. Long texts' logits are made only as they are read, if the model allows."""
        last_layer = self.module.get_output_embeddings()
        if self._can_put_off_logits and last_layer is not None and ids.shape[1] > _LONG_TEXT:
            states = states_before(last_layer, lambda: self._logits(ids, mask))
            if states is not None:
                return [partial(_applied, last_layer, row) for row in states]
            self._can_put_off_logits = False
        return [row.__getitem__ for row in self._logits(ids, mask)]

    def _padded(self, texts: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Pads on the right, where it changes no earlier token. Gives the ids, and their mask."""
        ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, texts)], True, -1)
        return ids.clamp(min=0).to(self.module.device), (ids >= 0).long().to(self.module.device)

    def _logits(self, ids: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.module(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return logits

    def _parts(
        self, logits_at: LogitsAt, ids: Tensor, first: int = 1
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Some tokens at a time from the `first` on, each after the logits that predict it.

        Work on all of a text's logits at once would take several times their own memory.
        """
        for start in range(first, len(ids), _PLACES_AT_ONCE):
            self.turns.pause()
            end = min(len(ids), start + _PLACES_AT_ONCE)
            yield logits_at(slice(start - 1, end - 1)).float(), ids[start:end]

    def _scores(self, logits_at: LogitsAt, ids: Tensor) -> tuple[Array, Array]:
        """Each token's log-probability and rank. The first, which nothing predicts, gets zeros."""
        values, ranks = [0.0], [0]
        for part in self._parts(logits_at, ids):
            more_values, more_ranks = _values_and_ranks(*part)
            values += more_values
            ranks += more_ranks
        return np.array(values), np.array(ranks)

    def _tokens(
        self, logits_at: LogitsAt, ids: Tensor, start: int, alternatives: int
    ) -> tuple[Token, ...]:
        """A text's tokens from `start` on, each with its score and its likeliest alternatives."""
        tokens = [Token(self.tokenizer.decoded(ids[:1].tolist()))] if start == 0 else []
        for logits, some_ids in self._parts(logits_at, ids, max(1, start)):
            best = logits.log_softmax(-1).topk(min(alternatives, logits.shape[-1]))
            names = self.tokenizer.names([*{*some_ids.tolist(), *best.indices.ravel().tolist()}])
            values, ranks = _values_and_ranks(logits, some_ids)
            columns = some_ids.tolist(), values, ranks, best.indices.tolist(), best.values.tolist()
            for own, value, rank, top_ids, top_values in zip(*columns, strict=True):
                likeliest = zip((names[each] for each in top_ids), top_values, strict=True)
                tokens.append(Token(names[own], value, rank, tuple(likeliest)))
        return tuple(tokens)


def _applied(last_layer: Any, states: Tensor, places: slice) -> Tensor:
    logits: Tensor = last_layer(states[places])
    return logits


def _values_and_ranks(logits: Tensor, ids: Tensor) -> tuple[list[float], list[int]]:
    """Each token's log-probability and rank, from logits [tokens, vocabulary] and ids [tokens]."""
    own = logits.gather(-1, ids[:, None])
    values, ranks = own[:, 0] - logits.logsumexp(-1), (logits > own).count_nonzero(-1) + 1
    return values.tolist(), ranks.tolist()
