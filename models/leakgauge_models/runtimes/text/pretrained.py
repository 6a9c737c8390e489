"""Loads a module or a tokenizer of transformers, from a folder or by its name on the hub.

Code that comes with a model is run only under `trust_remote_code`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, describe, optional_module
from leakgauge_models.runtimes.pytorch import hub
from leakgauge_models.runtimes.text import multimodal
from leakgauge_models.runtimes.text.options import TextOptions

# A head goes by the name of the class of transformers that loads a model with it.
CAUSAL = "AutoModelForCausalLM"
CLASSIFIER = "AutoModelForSequenceClassification"
ENCODER = "AutoModel"  # no head at all
_TOKENIZER_FILES = "tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt"


def head_of(source: str, options: TextOptions) -> str:
    """Tells which head the model was saved with."""
    config = hub.document_of(source, hub.CONFIG_FILE)
    if config is None:
        raise LeakgaugeError(f"No model at {source}. Give a Hugging Face folder or name.")
    names = " ".join(config.get("architectures") or ())
    if "SequenceClassification" in names:
        return CLASSIFIER
    is_causal = "CausalLM" in names or "LMHead" in names or CAUSAL in config.get("auto_map", ())
    is_stated = options.wants_causal_head and not names
    return CAUSAL if is_causal or is_stated or multimodal.loader_of(config) else ENCODER


def loader_for(head: str, config: dict[str, Any]) -> Any:
    """Returns the class of transformers that loads a model of this configuration with this head."""
    name = head
    if head == CAUSAL:
        name = multimodal.loader_of(config) or head
    return getattr(optional_module("transformers", "text"), name)


def load_module(
    source: str, head: str, options: TextOptions, text_only: bool = False, **settings: Any
) -> tuple[Any, Any]:
    """Loads a module, and returns it with the names of the weights that its files lacked.

    It computes in `options.dtype`, or else in float32, or on a GPU in its own type. With
    `text_only`, a multimodal model is loaded as AutoModelForCausalLM loads it. The `settings` go
    to from_pretrained().
    """
    transformers = optional_module("transformers", "text")
    import torch

    from leakgauge_models.networks import devices
    from leakgauge_models.runtimes.text.precision import round_weights

    config = hub.document_of(source, hub.CONFIG_FILE) or {}
    # A kernel that is named as OWNER/NAME would be fetched from the hub, and run.
    has_kernel = any("implementation" in key and "/" in str(config[key]) for key in config)
    is_unknown = config.get("model_type") not in transformers.CONFIG_MAPPING
    if has_kernel or (is_unknown and "auto_map" in config):
        require_trust(source, options)
    device = devices.usual_device()
    usual_type = torch.float32 if device == devices.CPU else "auto"
    # Quantised weights are put on their device as they load, and some cannot be moved afterwards.
    is_quantised = bool(config.get("quantization_config"))
    if is_quantised:
        settings["device_map"] = {"": device}
    loader = getattr(transformers, head) if text_only else loader_for(head, config)
    with loading_quietly(source):
        module, report = loader.from_pretrained(
            expanded(source),
            trust_remote_code=options.trust_remote_code,
            output_loading_info=True,
            dtype=getattr(torch, options.dtype) if options.dtype else usual_type,
            **settings,
        )
    if options.rounded_to:
        round_weights(module, options.rounded_to)
    if not is_quantised:
        module = module.to(device)
    return module, report["missing_keys"]


def tokenizer_of(sources: Sequence[str | None], options: TextOptions) -> Any:
    """Loads the tokenizer of the first source that has one."""
    transformers = optional_module("transformers", "text")
    for source in sources:
        # Without its files, transformers may make an empty tokenizer of the model's type.
        if source and has_tokenizer(source):
            with loading_quietly(source):
                return transformers.AutoTokenizer.from_pretrained(
                    expanded(source), trust_remote_code=options.trust_remote_code
                )
    raise LeakgaugeError(
        f"{sources[0] or 'The model'} has no tokenizer. Save it there too, or give --base."
    )


def has_tokenizer(source: str) -> bool:
    return any(hub.file_of(source, name) for name in _TOKENIZER_FILES)


def require_trust(source: str, options: TextOptions) -> None:
    """Refuses a model that needs code of its own, unless the user trusts that code."""
    if not options.trust_remote_code:
        raise LeakgaugeError(
            f"{source} needs code of its own, which was not run. If you have read that code and "
            "trust it, give --trust-remote-code."
        )


@contextmanager
def loading_quietly(source: str) -> Iterator[None]:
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


def expanded(source: str) -> str:
    """Expands ~ in a folder's path, which transformers does not. A hub's name stays as it is."""
    folder = Path(source).expanduser()
    return str(folder) if folder.is_dir() else source
