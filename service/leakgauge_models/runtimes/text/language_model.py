"""A causal language model of transformers: it scores tokens, and continues texts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from leakgauge_models.common import Array, InputsRefused, stacked
from leakgauge_models.data import TableSchema
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import Columns, cells
from leakgauge_models.runtimes.base import Remark
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks import LanguageModelling
from leakgauge_models.tasks.completions import Completion, CompletionOptions, Token
from leakgauge_models.tasks.token_scores import HIDDEN, TokenScores, mean_over, row_of

T = TypeVar("T")
_LOGITS_A_BATCH, _IGNORED = 2**25, -100  # 128 MiB as float32
_CLEAR_GAIN, _MOST_TEXTS = 0.05, 0.8  # in nats a token, and the share of texts that gain


class LanguageModelRuntime(TextRuntime):
    task = LanguageModelling

    @property
    def schema(self) -> TableSchema:
        return UNLABELLED_TEXTS

    @property
    def tokens_a_batch(self) -> int:
        return int(_LOGITS_A_BATCH // self.module.config.get_text_config().vocab_size)

    def predict(self, inputs: Array, columns: Columns) -> Array:
        texts = self.tokenizer(inputs[:, 0].tolist())
        scores = self._read([text.ids for text in texts], _scores)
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
        wholes = [each.ids + ids for each, (ids, *_) in zip(prompts, made, strict=True)]
        tokens: Sequence[tuple[Token, ...] | None] = [None] * len(prompt)
        if (count := options.logprobs) is not None:
            tokens = self._read(wholes, lambda logits, ids: self._tokens(logits, ids, count))
        return [
            Completion(
                given * options.echo + text,
                len(own.ids),
                len(ids),
                reason,
                scored and scored[0 if options.echo else len(own.ids) :],
            )
            for given, own, (ids, text, reason), scored in zip(
                prompt, prompts, made, tokens, strict=True
            )
        ]

    def _read(self, texts: Sequence[list[int]], read: Callable[[Tensor, Tensor], T]) -> list[T]:
        """Runs texts in batches, and keeps only what `read` makes of each one's logits and ids."""

        def of_batch(rows: Array) -> Iterator[tuple[int, T]]:
            ids, mask = self._padded([texts[row] for row in rows])
            for row, logits, own in zip(rows, self._logits(ids, mask), ids, strict=True):
                count = len(texts[row])
                yield row, read(logits[: count - 1].float(), own[:count])

        found: dict[int, T] = {}
        for rows in self.batches(np.array([*map(len, texts)])):
            with self.running():
                found.update(of_batch(rows))
        return [found[row] for row in range(len(texts))]

    def _padded(self, texts: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Pads on the right, where it changes no earlier token. Gives the ids, and their mask."""
        ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, texts)], True, -1)
        return ids.clamp(min=0).to(self.module.device), (ids >= 0).long().to(self.module.device)

    def _logits(self, ids: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.module(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return logits

    def _tokens(self, logits: Tensor, ids: Tensor, alternatives: int) -> tuple[Token, ...]:
        best = logits.log_softmax(-1).topk(min(alternatives, logits.shape[-1]))
        names = {n: self.tokenizer.decoded([n]) for n in {*ids.tolist(), *best[1].ravel().tolist()}}
        values, ranks = (each[1:].tolist() for each in _scores(logits, ids))
        columns = ids[1:].tolist(), values, ranks, best.indices.tolist(), best.values.tolist()
        return Token(names[int(ids[0])]), *(
            Token(names[own], value, rank, tuple(zip(map(names.__getitem__, top), of, strict=True)))
            for own, value, rank, top, of in zip(*columns, strict=True)
        )

    def _generated(
        self, prompt: list[int], options: CompletionOptions
    ) -> tuple[list[int], str, str]:
        """The new tokens, their text, and why it ends."""
        if not options.max_tokens:
            return [], "", "length"
        # A token's leading space shows only beside the one before it.
        skipped = len(self.tokenizer.decoded(prompt[-4:], skip_special=True))

        def text_of(ids: Tensor) -> str:
            return self.tokenizer.decoded(ids[0, len(prompt[:-4]) :].tolist(), True)[skipped:]

        def has_stopped(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            stopped = any(stop in text_of(ids) for stop in options.stop)
            return torch.tensor([stopped], device=ids.device)

        sampling = {"temperature": options.temperature, "top_p": options.top_p, "top_k": 0}
        ids, mask = self._padded([prompt])
        with self.running(), torch.random.fork_rng():
            torch.seed() if options.seed is None else torch.manual_seed(options.seed)
            ids = self.module.generate(
                input_ids=ids,
                attention_mask=mask,
                max_new_tokens=options.max_tokens,
                stopping_criteria=[has_stopped],
                pad_token_id=0,
                do_sample=(samples := options.temperature > 1e-5),
                **sampling if samples else {},
            )
        new, text = ids[0, len(prompt) :].tolist(), text_of(ids)
        end = min((text.index(stop) for stop in options.stop if stop in text), default=None)
        return (
            new,
            text[:end],
            "length" if end is None and len(new) == options.max_tokens else "stop",
        )


def _scores(logits: Tensor, ids: Tensor) -> tuple[Array, Array]:
    """Each token's log-probability and rank, from the logits before it. The first gets zeros."""
    own = logits.gather(-1, ids[1:, None])
    values, ranks = own[:, 0] - logits.logsumexp(-1), (logits > own).count_nonzero(-1) + 1
    return np.r_[0, values.numpy(force=True)], np.r_[0, ranks.numpy(force=True)]
