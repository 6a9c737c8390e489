"""Models that also take images or sound, such as Gemma 3, used as language models of text alone."""

from typing import Any

from leakgauge_models.common import LeakgaugeError, optional_module

_NAME_END = "ForConditionalGeneration"
# Each loader of transformers, with its mapping from configurations to classes.
_LOADERS = {
    "AutoModelForImageTextToText": "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
    "AutoModelForMultimodalLM": "MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES",
    "AutoModelForCausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    "AutoModelForSeq2SeqLM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
}
_ROUNDING = 1e-3  # of the largest logit. The two rows share a batch, and so are rounded alike


def loader_of(config: dict[str, Any]) -> str | None:
    """Names the loader that gives the very class which was saved, if that is such a model."""
    saved = [name for name in config.get("architectures") or () if name.endswith(_NAME_END)]
    if not saved or config.get("is_encoder_decoder"):
        return None
    auto = optional_module("transformers.models.auto.modeling_auto", "text")
    for loader, mapping in _LOADERS.items():
        if getattr(auto, mapping, {}).get(config.get("model_type")) in saved:
            return loader
    return None


def is_multimodal(module: Any) -> bool:
    return type(module).__name__.endswith(_NAME_END) and not module.config.is_encoder_decoder


def require_causal(module: Any) -> None:
    """Refuses a model that reads ahead in its prompt, as it would score a token that it can see."""
    import torch

    ids = torch.tensor([[1, 2, 3, 4], [1, 2, 5, 6]], device=module.device)
    was_training = module.training
    with torch.no_grad():
        logits = module.eval()(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
    module.train(was_training)
    first, second = logits[:, :2].float()
    if (first - second).abs().max() > _ROUNDING * first.abs().max():
        raise LeakgaugeError(
            f"A {type(module).__name__} reads a whole prompt at once, so it gives no probability "
            "of a token from those before it. It cannot be audited as a language model."
        )
