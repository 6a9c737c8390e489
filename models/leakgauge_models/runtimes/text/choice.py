"""Chooses the runtime that suits a text model's head. It imports torch only when it is called."""

from typing import TYPE_CHECKING, Any

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.text import multimodal
from leakgauge_models.runtimes.text.options import TextOptions

if TYPE_CHECKING:
    from leakgauge_models.runtimes.text.runtime import TextRuntime


def text_runtime(module: Any, tokenizer: Any, options: TextOptions) -> "TextRuntime":
    """Wraps a causal language model or a sequence classifier, and refuses any other."""
    from leakgauge_models.runtimes.text.classifier import ClassifierRuntime
    from leakgauge_models.runtimes.text.language_model import LanguageModelRuntime

    inner = beneath_adapter(module)
    name = type(inner).__name__
    if "SequenceClassification" in name:
        return ClassifierRuntime(module, tokenizer, options)
    if "CausalLM" in name or "LMHead" in name:
        return LanguageModelRuntime(module, tokenizer, options)
    if multimodal.is_multimodal(inner):
        multimodal.require_causal(inner)
        return LanguageModelRuntime(module, tokenizer, options)
    raise LeakgaugeError(f"A {name} is neither a causal language model nor a sequence classifier.")


def beneath_adapter(module: Any) -> Any:
    """Returns the model of transformers inside one of peft, or else the module itself."""
    return module.get_base_model() if hasattr(module, "get_base_model") else module
