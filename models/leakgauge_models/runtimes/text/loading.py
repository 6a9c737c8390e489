"""A text model from a Hugging Face folder or name, a LoRA adapter's included.

Code that comes with a model is run only under `trust_remote_code`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge_models.common import LeakgaugeError, describe, digest, optional_module, some_of
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.common.settings import read_document
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.pytorch import hub, require_single_label
from leakgauge_models.runtimes.pytorch.hub import ADAPTER_FILE
from leakgauge_models.runtimes.text import multimodal, vocabulary
from leakgauge_models.tasks import LanguageModelling

if TYPE_CHECKING:
    from leakgauge_models.runtimes.text.runtime import TextRuntime

CAUSAL, CLASSIFIER, ENCODER = (
    "AutoModelForCausalLM",
    "AutoModelForSequenceClassification",
    "AutoModel",
)
_TOKENIZER_FILES = "tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt"
_STRENGTH_SETTINGS = "lora_alpha", "alpha_pattern", "use_rslora", "alora_invocation_tokens"


def is_text_model(source: str) -> bool:
    """Whether it is an adapter, or a Hugging Face model with a vocabulary."""
    if not hub.is_hub_model(source):
        return False
    config = _document(source, hub.CONFIG_FILE)
    if config is None:
        return _document(source, ADAPTER_FILE) is not None
    is_for_images = any("Image" in name for name in config.get("architectures") or ())
    return not is_for_images and bool({"vocab_size", "text_config"} & {*config})


def open_text_model(source: str, options: ModelOptions) -> "TextRuntime":
    """Loads a trained language model or sequence classifier."""
    if options.weights:
        raise LeakgaugeError("--weights is not for a text model. Save it with save_pretrained().")
    if (adapter := _document(source, ADAPTER_FILE)) is not None:
        return _open_adapter(source, adapter, options)
    module = _trained_module(source, options)
    runtime = text_runtime(module, tokenizer_of([source, options.base], options), options)
    runtime.base = options.base or _named_base(source, module)
    return runtime


def _trained_module(source: str, options: ModelOptions) -> Any:
    module, missing = load_module(source, head_of(source, options), options)
    if missing:
        raise LeakgaugeError(
            f"{source} has no weights for {some_of(sorted(missing))}. Give a causal language "
            "model, or a model that was trained to classify."
        )
    return module


def _named_base(source: str, module: Any) -> str | None:
    names = [name for name in hub.possible_bases(module) if name != _expanded(source)]
    if not Path(source).expanduser().exists():
        # Its card may name a base that is gated or gone, and cannot be edited.
        names = [name for name in names if hub.file_of(name, hub.CONFIG_FILE)]
    return names[0] if names else None


def open_base(source: str, options: ModelOptions) -> "TextRuntime":
    """Loads a base: as a language model for that task, and for any other with no head."""
    from leakgauge_models.runtimes.text.encoder import EncoderRuntime

    head, options = head_of(source, options), options.shared_with_base()
    is_causal = options.task == LanguageModelling.name
    if is_causal and head != CAUSAL:
        raise LeakgaugeError(f"--base {source} is not a causal language model.")
    if is_causal and _document(source, ADAPTER_FILE) is not None:
        return open_text_model(source, options)
    if is_causal:
        module = _trained_module(source, options)
    else:
        # Weights that it lacks, such as a pooler's, are drawn alike, so that its fingerprint holds.
        with preserving_generators(0):
            module, _ = load_module(source, ENCODER, options)
    tokenizer = tokenizer_of([source], options)
    new_tokens = vocabulary.add_tokens(module, tokenizer, options)
    runtime = (text_runtime if is_causal else EncoderRuntime)(module, tokenizer, options)
    runtime.new_tokens = new_tokens
    return runtime


def head_of(source: str, options: ModelOptions) -> str:
    """The class of transformers that loads the model with the head that it was saved with."""
    if (config := _document(source, hub.CONFIG_FILE)) is None:
        raise LeakgaugeError(f"No model at {source}. Give a Hugging Face folder or name.")
    names = " ".join(config.get("architectures") or ())
    if "SequenceClassification" in names:
        return CLASSIFIER
    is_causal = "CausalLM" in names or "LMHead" in names or CAUSAL in config.get("auto_map", ())
    is_stated = options.task == LanguageModelling.name and not names
    return CAUSAL if is_causal or is_stated or multimodal.loader_of(config) else ENCODER


def loader_for(head: str, config: dict[str, Any]) -> Any:
    """The class of transformers that loads a model of this configuration with this head."""
    name = (multimodal.loader_of(config) or head) if head == CAUSAL else head
    return getattr(optional_module("transformers", "text"), name)


def load_module(
    source: str, head: str, options: ModelOptions, text_only: bool = False, **settings: Any
) -> tuple[Any, Any]:
    """Loads a module, and gives the weights that it lacked too.

    It computes in `options.dtype`, or else in float32, or on a GPU in its own type. With
    `text_only`, a multimodal model is loaded as AutoModelForCausalLM loads it.
    """
    transformers = optional_module("transformers", "text")
    import torch

    from leakgauge_models.networks import devices
    from leakgauge_models.runtimes.text.precision import round_weights

    config = _document(source, hub.CONFIG_FILE) or {}
    # A kernel that is named as OWNER/NAME would be fetched from the hub, and run.
    has_kernel = any("implementation" in key and "/" in str(config[key]) for key in config)
    is_unknown = config.get("model_type") not in transformers.CONFIG_MAPPING
    _require_trust(source, has_kernel or (is_unknown and "auto_map" in config), options)
    device = devices.usual_device()
    usual_type = torch.float32 if device == devices.CPU else "auto"
    # Quantised weights are put on their device as they load, and some cannot be moved afterwards.
    if is_quantised := bool(config.get("quantization_config")):
        settings["device_map"] = {"": device}
    loader = getattr(transformers, head) if text_only else loader_for(head, config)
    with _loading(source):
        module, report = loader.from_pretrained(
            _expanded(source),
            trust_remote_code=options.trust_remote_code,
            output_loading_info=True,
            dtype=getattr(torch, options.dtype) if options.dtype else usual_type,
            **settings,
        )
    if options.rounded_to:
        round_weights(module, options.rounded_to)
    return module if is_quantised else module.to(device), report["missing_keys"]


def tokenizer_of(sources: Sequence[str | None], options: ModelOptions) -> Any:
    """The tokenizer of the first source that has one."""
    transformers = optional_module("transformers", "text")
    for source in filter(None, sources):
        # Without its files, transformers may make an empty tokenizer of the model's type.
        if _has_tokenizer(source):
            with _loading(source):
                return transformers.AutoTokenizer.from_pretrained(
                    _expanded(source), trust_remote_code=options.trust_remote_code
                )
    raise LeakgaugeError(
        f"{sources[0] or 'The model'} has no tokenizer. Save it there too, or give --base."
    )


def text_runtime(module: Any, tokenizer: Any, options: ModelOptions) -> "TextRuntime":
    """The runtime that suits a module's head."""
    from leakgauge_models.runtimes.text.classifier import ClassifierRuntime
    from leakgauge_models.runtimes.text.language_model import LanguageModelRuntime

    inner = module.get_base_model() if hasattr(module, "get_base_model") else module
    name = type(inner).__name__
    if "SequenceClassification" in name:
        return ClassifierRuntime(module, tokenizer, options)
    if "CausalLM" in name or "LMHead" in name:
        return LanguageModelRuntime(module, tokenizer, options)
    if multimodal.is_multimodal(inner):
        multimodal.require_causal(inner)
        return LanguageModelRuntime(module, tokenizer, options)
    raise LeakgaugeError(f"A {name} is neither a causal language model nor a sequence classifier.")


def _open_adapter(source: str, adapter: Mapping[str, Any], options: ModelOptions) -> "TextRuntime":
    peft = optional_module("peft", "text")
    from leakgauge_models.runtimes.text.merging import merged_if_same
    from leakgauge_models.runtimes.text.precision import Precision

    if (kind := adapter.get("peft_type")) != "LORA":
        raise LeakgaugeError(f"{source} is a {kind} adapter, not LoRA. Merge it into its base.")
    _require_trust(source, bool(adapter.get("megatron_config")), options)
    base = options.base or adapter.get("base_model_name_or_path")
    if not base or _document(base, hub.CONFIG_FILE) is None:
        raise LeakgaugeError(
            f"{source} is an adapter, and there is no model at its base, {base!r}. Give --base."
        )
    with _loading(source):
        weights = peft.load_peft_weights(_expanded(source), "cpu")
    settings: dict[str, Any] = {}
    if classifies := adapter.get("task_type") == "SEQ_CLS":
        heads = [w for name, w in weights.items() if w.dim() == 2 and _is_head(name)]
        settings = {"num_labels": len(heads[-1]), "ignore_mismatched_sizes": True} if heads else {}
        # An adapter does not record its problem type, but a configuration beside it does.
        beside = _document(source, hub.CONFIG_FILE) or {}
        require_single_label(beside.get("problem_type"))
        if beside.get("problem_type"):
            settings["problem_type"] = beside["problem_type"]
    # Its weights are named for the class that it was trained on, and fit no other.
    text_only = not any(".language_model." in name for name in weights)
    head = CLASSIFIER if classifies else CAUSAL
    module, missing = load_module(base, head, options, text_only, **settings)
    if unsaved := [key for key in missing if not any(name.endswith(key) for name in weights)]:
        raise LeakgaugeError(f"Neither {source} nor {base} has weights for {some_of(unsaved)}.")
    tokenizer = tokenizer_of([source, base], options)
    if rows := vocabulary.rows_in_adapter(module, weights):
        vocabulary.resize(module, rows)
    elif len(tokenizer) > vocabulary.embedding_rows(module) and _is_grown(tokenizer, base, options):
        vocabulary.resize(module, len(tokenizer))
    with _loading(source):
        adapted = peft.PeftModel.from_pretrained(module, _expanded(source))
    # peft only warns of weights that found no layer, and the model would then be its base.
    if not any(w.any() for name, w in adapted.named_parameters() if "lora_B" in name):
        raise LeakgaugeError(f"The adapter {source} changes nothing in {base}. Check --base.")
    layers = {name for name, _ in adapted.named_modules()}
    places = dict.fromkeys(name.partition(".lora_")[0] for name in weights if ".lora_" in name)
    if unplaced := [name for name in places if name not in layers]:
        raise LeakgaugeError(
            f"The adapter {source} has weights for {some_of(unplaced, 1)}, which {base} lacks. "
            "Check --base."
        )
    precision = Precision.of(adapted)
    runtime = text_runtime(merged_if_same(adapted), tokenizer, options)
    # Merging gives the weights more digits than the base's had.
    runtime.base, runtime.adapter, runtime.precision = base, adapter, precision
    if runtime.module is adapted:
        # Its weights alone do not show how strongly they are applied.
        strength = {key: adapter.get(key) for key in _STRENGTH_SETTINGS}
        runtime.fingerprint = digest(runtime.fingerprint, strength)
    return runtime


def _is_grown(tokenizer: Any, base: str, options: ModelOptions) -> bool:
    """Whether tuning added tokens. Some bases have more tokens than embeddings to begin with."""
    return not _has_tokenizer(base) or len(tokenizer) > len(tokenizer_of([base], options))


def _has_tokenizer(source: str) -> bool:
    return any(hub.file_of(source, name) for name in _TOKENIZER_FILES)


def _is_head(weight: str) -> bool:
    return weight.split(".")[-2] in ("classifier", "score", "out_proj") and "lora" not in weight


def _require_trust(source: str, has_code: bool, options: ModelOptions) -> None:
    if has_code and not options.trust_remote_code:
        raise LeakgaugeError(
            f"{source} needs code of its own, which was not run. If you have read that code and "
            "trust it, give --trust-remote-code."
        )


@contextmanager
def _loading(source: str) -> Iterator[None]:
    """Keeps transformers quiet, and names the model in its errors."""
    logging = optional_module("transformers", "text").logging
    level = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    except Exception as error:
        raise LeakgaugeError(f"Cannot load the model {source}: {describe(error)}") from None
    finally:
        logging.set_verbosity(level)


def _expanded(source: str) -> str:
    return str(folder) if (folder := Path(source).expanduser()).is_dir() else source


def _document(source: str, name: str) -> dict[str, Any] | None:
    return None if (file := hub.file_of(source, name)) is None else read_document(file)
