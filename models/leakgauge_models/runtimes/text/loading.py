"""Opens a text model, or its base, from a Hugging Face folder or name."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge_models.common import LeakgaugeError, optional_module, some_of
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.runtimes.pytorch import hub
from leakgauge_models.runtimes.text import pretrained, vocabulary
from leakgauge_models.runtimes.text.choice import text_runtime
from leakgauge_models.runtimes.text.options import TextOptions

if TYPE_CHECKING:
    from leakgauge_models.runtimes.text.runtime import TextRuntime


def is_text_model(source: str) -> bool:
    """Whether it is an adapter, or a Hugging Face model with a vocabulary."""
    if not hub.is_hub_model(source):
        return False
    config = hub.document_of(source, hub.CONFIG_FILE)
    if config is None:
        return hub.document_of(source, hub.ADAPTER_FILE) is not None
    is_for_images = any("Image" in name for name in config.get("architectures") or ())
    return not is_for_images and ("vocab_size" in config or "text_config" in config)


def open_text_model(source: str, options: TextOptions) -> "TextRuntime":
    """Loads a trained language model or sequence classifier, which may be a LoRA adapter."""
    adapter_config = hub.document_of(source, hub.ADAPTER_FILE)
    if adapter_config is not None:
        optional_module("peft", "text")  # which says what to install, before torch is imported
        from leakgauge_models.runtimes.text.lora import open_adapter

        return open_adapter(source, adapter_config, options)
    module = _trained_module(source, options)
    tokenizer = pretrained.tokenizer_of([source, options.base], options)
    runtime = text_runtime(module, tokenizer, options)
    runtime.base = options.base or _named_base(source, module)
    return runtime


def open_base(source: str, options: TextOptions) -> "TextRuntime":
    """Loads a base: as a language model for that task, and for any other with no head."""
    from leakgauge_models.runtimes.text.encoder import EncoderRuntime

    head = pretrained.head_of(source, options)
    options = options.shared_with_base()
    if options.wants_causal_head:
        if head != pretrained.CAUSAL:
            raise LeakgaugeError(f"--base {source} is not a causal language model.")
        if hub.document_of(source, hub.ADAPTER_FILE) is not None:
            return open_text_model(source, options)
        module = _trained_module(source, options)
    else:
        # Weights that it lacks, such as a pooler's, are drawn alike, so that its fingerprint holds.
        with preserving_generators(0):
            module, _ = pretrained.load_module(source, pretrained.ENCODER, options)
    tokenizer = pretrained.tokenizer_of([source], options)
    new_tokens = vocabulary.add_tokens(module, tokenizer, options.wanted_tokens())
    if options.wants_causal_head:
        runtime = text_runtime(module, tokenizer, options)
    else:
        runtime = EncoderRuntime(module, tokenizer, options)
    runtime.new_tokens = new_tokens
    return runtime


def _trained_module(source: str, options: TextOptions) -> Any:
    """Loads a module with the head that it was saved with, which must have all its weights."""
    module, missing = pretrained.load_module(source, pretrained.head_of(source, options), options)
    if missing:
        raise LeakgaugeError(
            f"{source} has no weights for {some_of(sorted(missing))}. Give a causal language "
            "model, or a model that was trained to classify."
        )
    return module


def _named_base(source: str, module: Any) -> str | None:
    """Returns the first other model that the module's files name as its base."""
    names = [name for name in hub.possible_bases(module) if name != pretrained.expanded(source)]
    if not Path(source).expanduser().exists():
        # Its card may name a base that is gated or gone, and cannot be edited.
        names = [name for name in names if hub.file_of(name, hub.CONFIG_FILE)]
    return names[0] if names else None
