"""Merges a LoRA adapter into its base, only where that leaves the model's outputs as they are.

A merged model is faster, and can be stored as one file.
"""

from collections import Counter
from typing import Any

import torch

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.text.precision import is_quantised

_PLAIN_LAYERS = "Linear", "Conv1D", "Embedding"
# With any of these settings, an adapter does more than add to its layers' weights.
_FURTHER_SETTINGS = (
    "alora_invocation_tokens",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
)
_ROUNDING = 1e-3  # of the largest logit
_SAMPLE_TOKENS = 8


def can_merge(adapted: Any) -> bool:
    """Whether every adapted layer has float32 weights that no other layer shares.

    A narrower type would round the adapter away. Shared weights, such as embeddings that are tied
    to the head, would carry its change to the other layer.
    """
    settings = next(iter(adapted.peft_config.values()))
    if is_quantised(adapted) or any(getattr(settings, key, None) for key in _FURTHER_SETTINGS):
        return False
    weights = adapted.named_parameters(remove_duplicate=False)
    uses = Counter(weight.data_ptr() for _, weight in weights)
    layers = (layer.base_layer for layer in adapted.modules() if hasattr(layer, "lora_A"))
    return all(
        type(layer).__name__ in _PLAIN_LAYERS
        and layer.weight.dtype == torch.float32
        and uses[layer.weight.data_ptr()] == 1
        for layer in layers
    )


def merged_if_same(adapted: Any) -> Any:
    """Returns the merged model, checked against a call of the adapter, or else the adapter."""
    if not can_merge(adapted.eval()):
        return adapted
    before = _sample_logits(adapted)
    merged = adapted.merge_and_unload()
    moved = float((_sample_logits(merged) - before).abs().max())
    if moved > _ROUNDING * max(1, float(before.abs().max())):
        raise LeakgaugeError(
            f"Merging the adapter into its base moved the logits by {moved:.2g}. Load the adapter "
            "with peft, and give (model, tokenizer) from module:function. Train references with "
            "--trainer, or give --pairs 0."
        )
    return merged


def _sample_logits(module: Any) -> torch.Tensor:
    ids = torch.arange(1, _SAMPLE_TOKENS + 1, device=module.device)[None]
    with torch.no_grad():
        logits: torch.Tensor = module(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
    return logits
