"""Continues a prompt with a causal language model of transformers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import TopPLogitsWarper

from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks.completions import CompletionOptions

_LEAST_TEMPERATURE = 1e-5  # below which the likeliest token is taken


class Generated(NamedTuple):
    ids: list[int]
    text: str
    finish_reason: str


def generate(runtime: TextRuntime, prompt: list[int], options: CompletionOptions) -> Generated:
    """Generates up to `options.max_tokens` after the ids in `prompt`."""
    if not options.max_tokens:
        return Generated([], "", "length")
    tokenizer = runtime.tokenizer
    device = runtime.module.device
    # A token's leading space shows only beside the one before it.
    skipped = len(tokenizer.decoded(prompt[-4:], skip_special=True))

    def new_text(ids: Tensor) -> str:
        tail = ids[0, len(prompt[:-4]) :].tolist()
        return tokenizer.decoded(tail, skip_special=True)[skipped:]

    def has_stopped(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        runtime.turns.pause()
        stopped = any(stop in new_text(ids) for stop in options.stop)
        return torch.tensor([stopped], device=device)

    samples = options.temperature > _LEAST_TEMPERATURE
    ids = torch.tensor([prompt], device=device)
    with runtime.running():
        ids = runtime.module.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=options.max_tokens,
            stopping_criteria=[has_stopped],
            logits_processor=[_Sampler(options, device)] if samples else [],
            pad_token_id=0,
            do_sample=False,
        )
    new = ids[0, len(prompt) :].tolist()
    text = new_text(ids)
    end = min((text.index(stop) for stop in options.stop if stop in text), default=None)
    is_cut_short = end is None and len(new) == options.max_tokens
    return Generated(new, text[:end], "length" if is_cut_short else "stop")


class _Sampler:
    """Draws the next token, and leaves it as the only choice.

    transformers would draw from torch's global generator, which callers who take turns would share.
    """

    def __init__(self, options: CompletionOptions, device: torch.device) -> None:
        self._options = options
        self._random = torch.Generator(device)
        if options.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(options.seed)

    def __call__(self, ids: Any, logits: Any) -> Tensor:
        logits = logits / self._options.temperature
        if self._options.top_p < 1:
            logits = TopPLogitsWarper(self._options.top_p)(ids, logits)
        drawn = torch.multinomial(logits.softmax(-1), 1, generator=self._random)
        return torch.full_like(logits, -torch.inf).scatter(-1, drawn, 0.0)
