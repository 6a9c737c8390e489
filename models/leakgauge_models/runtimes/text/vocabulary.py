"""Tokens that fine-tuning added to a base's, and embeddings whose size it changed."""

from collections.abc import Mapping, Sequence
from typing import Any

from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.runtimes.text.options import AddedToken


def added_tokens_of(tokenizer: Any) -> list[AddedToken]:
    """Lists a tokenizer's added tokens, in the order of their ids."""
    return [
        AddedToken(**{name: getattr(token, name) for name in AddedToken.model_fields})
        for _, token in sorted(tokenizer.added_tokens_decoder.items())
    ]


def add_tokens(module: Any, tokenizer: Any, wanted: Sequence[AddedToken]) -> set[int]:
    """Gives a base the model's added tokens, and returns the ids of those that are new to it."""
    import tokenizers

    known = tokenizer.get_added_vocab()
    first_new = len(tokenizer)
    lacking = [token for token in wanted if token.content not in known]
    if lacking:
        tokenizer.add_tokens([tokenizers.AddedToken(**vars(token)) for token in lacking])
    rows = embedding_rows(module)
    if tokenizer.vocab_size <= rows < len(tokenizer):
        resize(module, len(tokenizer))
    return set(range(min(first_new, rows), len(tokenizer)))


def embedding_rows(module: Any) -> int:
    return len(module.get_input_embeddings().weight)


def resize(module: Any, rows: int) -> None:
    """Resizes its embeddings and head. New rows are the mean of the others, in every load."""
    import torch

    before = embedding_rows(module)
    if before == rows:
        return
    with preserving_generators(0), torch.no_grad():
        module.resize_token_embeddings(rows, mean_resizing=False)
        for layer in filter(None, [module.get_input_embeddings(), module.get_output_embeddings()]):
            for weight in layer.parameters():
                weight[before:] = weight[:before].mean(dim=0)


def rows_in_adapter(module: Any, weights: Mapping[str, Any]) -> int | None:
    """Returns the size of vocabulary that an adapter's weights show, if any has that size."""
    layers = module.get_input_embeddings(), module.get_output_embeddings()
    named = module.named_modules(remove_duplicate=False)
    names = {name.rpartition(".")[2] for name, layer in named if layer in layers}
    for key, weight in weights.items():
        parts = key.split(".")
        if names.isdisjoint(parts) or weight.dim() != 2:
            continue
        if "lora_embedding_A" in parts:
            return int(weight.shape[1])
        if parts[-1] == "weight" and "lora_A" not in parts:
            return len(weight)
    return None
