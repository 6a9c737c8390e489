"""Tokens that fine-tuning added to a base's, and embeddings whose size it changed."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from leakgauge_models.common import Settings
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.runtimes.base import ModelOptions


class AddedToken(Settings):
    """A token that is matched whole, by the rules that the tokenizers library has for one."""

    content: str
    lstrip: bool
    rstrip: bool
    single_word: bool
    normalized: bool
    special: bool


class BaseOptions(ModelOptions):
    """The options of a base and its references, with the tokens that they need as the model has."""

    added_tokens: tuple[AddedToken, ...] = ()

    @classmethod
    def with_tokens(cls, options: ModelOptions, tokens: Sequence[AddedToken]) -> Self:
        return cls(**{**vars(options), "added_tokens": tokens})

    def shared_with_base(self) -> Self:
        return self.with_tokens(super().shared_with_base(), self.added_tokens)


def added_tokens_of(tokenizer: Any) -> list[AddedToken]:
    """A tokenizer's added tokens, in the order of their ids."""
    return [
        AddedToken(**{name: getattr(token, name) for name in AddedToken.model_fields})
        for _, token in sorted(tokenizer.added_tokens_decoder.items())
    ]


def wanted_tokens(options: ModelOptions) -> tuple[AddedToken, ...]:
    return options.added_tokens if isinstance(options, BaseOptions) else ()


def add_tokens(module: Any, tokenizer: Any, options: ModelOptions) -> set[int]:
    """Gives a base the model's added tokens, and gives the ids of those that are new to it."""
    import tokenizers

    known, first_new = tokenizer.get_added_vocab(), len(tokenizer)
    lacking = [each for each in wanted_tokens(options) if each.content not in known]
    if lacking:
        tokenizer.add_tokens([tokenizers.AddedToken(**vars(each)) for each in lacking])
    rows = embedding_rows(module)
    if tokenizer.vocab_size <= rows < len(tokenizer):
        resize(module, len(tokenizer))
    return {*range(min(first_new, rows), len(tokenizer))}


def embedding_rows(module: Any) -> int:
    return len(module.get_input_embeddings().weight)


def resize(module: Any, rows: int) -> None:
    """Resizes its embeddings and head. New rows are the mean of the others, in every load."""
    import torch

    if (before := embedding_rows(module)) == rows:
        return
    with preserving_generators(0), torch.no_grad():
        module.resize_token_embeddings(rows, mean_resizing=False)
        for layer in filter(None, [module.get_input_embeddings(), module.get_output_embeddings()]):
            for weight in layer.parameters():
                weight[before:] = weight[:before].mean(dim=0)


def rows_in_adapter(module: Any, weights: Mapping[str, Any]) -> int | None:
    """The size of vocabulary that an adapter's weights show, if any of them has that size."""
    layers = module.get_input_embeddings(), module.get_output_embeddings()
    named = module.named_modules(remove_duplicate=False)
    names = {name.rpartition(".")[2] for name, layer in named if layer in layers}
    for key, weight in weights.items():
        parts = key.split(".")
        if not names & {*parts} or weight.dim() != 2:
            continue
        if "lora_embedding_A" in parts:
            return int(weight.shape[1])
        if parts[-1] == "weight" and "lora_A" not in parts:
            return len(weight)
    return None
