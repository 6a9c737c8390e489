"""Loads a LoRA adapter of peft onto its base."""

from collections.abc import Mapping
from typing import Any

from leakgauge_models.common import LeakgaugeError, digest, optional_module, some_of
from leakgauge_models.runtimes.pytorch import hub
from leakgauge_models.runtimes.pytorch.modules import require_single_label
from leakgauge_models.runtimes.text import pretrained, vocabulary
from leakgauge_models.runtimes.text.choice import text_runtime
from leakgauge_models.runtimes.text.merging import merged_if_same
from leakgauge_models.runtimes.text.options import TextOptions
from leakgauge_models.runtimes.text.precision import Precision
from leakgauge_models.runtimes.text.runtime import TextRuntime

Weights = Mapping[str, Any]
_STRENGTH_SETTINGS = "lora_alpha", "alpha_pattern", "use_rslora", "alora_invocation_tokens"


def open_adapter(source: str, config: Mapping[str, Any], options: TextOptions) -> TextRuntime:
    """Opens the adapter at `source`, whose adapter_config.json is `config`."""
    peft = optional_module("peft", "text")
    base = _base_of(source, config, options)
    with pretrained.loading_quietly(source):
        weights = peft.load_peft_weights(pretrained.expanded(source), "cpu")
    module = _load_base(source, base, config, weights, options)
    tokenizer = pretrained.tokenizer_of([source, base], options)
    _fit_vocabulary(module, tokenizer, base, weights, options)
    with pretrained.loading_quietly(source):
        adapted = peft.PeftModel.from_pretrained(module, pretrained.expanded(source))
    _require_applied(adapted, source, base, weights)
    # This is taken first, since merging gives the weights more digits than the base's had.
    precision = Precision.of(adapted)
    runtime = text_runtime(merged_if_same(adapted), tokenizer, options)
    runtime.base = base
    runtime.adapter = config
    runtime.precision = precision
    if runtime.module is adapted:
        # Its weights alone do not show how strongly they are applied.
        strength = {key: config.get(key) for key in _STRENGTH_SETTINGS}
        runtime.fingerprint = digest(runtime.fingerprint, strength)
    return runtime


def _base_of(source: str, config: Mapping[str, Any], options: TextOptions) -> str:
    """Names the adapter's base, and refuses an adapter that cannot be loaded."""
    kind = config.get("peft_type")
    if kind != "LORA":
        raise LeakgaugeError(f"{source} is a {kind} adapter, not LoRA. Merge it into its base.")
    if config.get("megatron_config"):
        pretrained.require_trust(source, options)
    base: str | None = options.base or config.get("base_model_name_or_path")
    if not base or hub.document_of(base, hub.CONFIG_FILE) is None:
        raise LeakgaugeError(
            f"{source} is an adapter, and there is no model at its base, {base!r}. Give --base."
        )
    return base


def _load_base(
    source: str, base: str, config: Mapping[str, Any], weights: Weights, options: TextOptions
) -> Any:
    """Loads the base, with the head that the adapter was trained with."""
    if config.get("task_type") == "SEQ_CLS":
        head = pretrained.CLASSIFIER
        settings = _classifier_settings(source, weights)
    else:
        head = pretrained.CAUSAL
        settings = {}
    # Its weights are named for the class that it was trained on, and fit no other.
    text_only = not any(".language_model." in name for name in weights)
    module, missing = pretrained.load_module(base, head, options, text_only, **settings)
    unsaved = [key for key in missing if not any(name.endswith(key) for name in weights)]
    if unsaved:
        raise LeakgaugeError(f"Neither {source} nor {base} has weights for {some_of(unsaved)}.")
    return module


def _classifier_settings(source: str, weights: Weights) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    heads = [weight for name, weight in weights.items() if weight.dim() == 2 and _is_head(name)]
    if heads:
        settings |= {"num_labels": len(heads[-1]), "ignore_mismatched_sizes": True}
    # An adapter does not record its problem type, but a configuration beside it does.
    beside = hub.document_of(source, hub.CONFIG_FILE) or {}
    problem_type = beside.get("problem_type")
    require_single_label(problem_type)
    if problem_type:
        settings["problem_type"] = problem_type
    return settings


def _is_head(weight: str) -> bool:
    return weight.split(".")[-2] in ("classifier", "score", "out_proj") and "lora" not in weight


def _fit_vocabulary(
    module: Any, tokenizer: Any, base: str, weights: Weights, options: TextOptions
) -> None:
    """Resizes the base's embeddings, if tuning did."""
    if rows := vocabulary.rows_in_adapter(module, weights):
        vocabulary.resize(module, rows)
    elif len(tokenizer) > vocabulary.embedding_rows(module) and _is_grown(tokenizer, base, options):
        vocabulary.resize(module, len(tokenizer))


def _is_grown(tokenizer: Any, base: str, options: TextOptions) -> bool:
    """Whether tuning added tokens. Some bases have more tokens than embeddings to begin with."""
    if not pretrained.has_tokenizer(base):
        return True
    return len(tokenizer) > len(pretrained.tokenizer_of([base], options))


def _require_applied(adapted: Any, source: str, base: str, weights: Weights) -> None:
    """Refuses weights that found no layer. peft only warns, and the model would be its base."""
    if not any(weight.any() for name, weight in adapted.named_parameters() if "lora_B" in name):
        raise LeakgaugeError(f"The adapter {source} changes nothing in {base}. Check --base.")
    layers = {name for name, _ in adapted.named_modules()}
    places = dict.fromkeys(name.partition(".lora_")[0] for name in weights if ".lora_" in name)
    unplaced = [name for name in places if name not in layers]
    if unplaced:
        raise LeakgaugeError(
            f"The adapter {source} has weights for {some_of(unplaced, 1)}, which {base} lacks. "
            "Check --base."
        )
