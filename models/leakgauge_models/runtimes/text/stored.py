"""A small text model with its configuration and tokenizer, as one safetensors file with no code."""

import copy
import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_model, save_model

from leakgauge_models.common import optional_module
from leakgauge_models.networks import devices
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.text import loading
from leakgauge_models.runtimes.text.runtime import TextRuntime
from leakgauge_models.tasks import LanguageModelling

MAX_BYTES = 2**27  # an audit has sixteen such files


def save_stored(runtime: TextRuntime, path: Path) -> None:
    """Writes the model, or raises ValueError where it is too large or could not be loaded."""
    module, own = runtime.module, runtime.tokenizer.inner
    size = sum(weight.nbytes for weight in module.parameters())
    is_plain = type(module).__module__.startswith("transformers.models.")
    if size > MAX_BYTES or not is_plain or runtime.precision.is_quantised:
        raise ValueError("this model is not stored")
    config, head = copy.deepcopy(module.config), module.get_output_embeddings()
    if head is not None and head.weight is not module.get_input_embeddings().weight:
        config.tie_word_embeddings = False  # as after an adapter that trained a copy of the head
    config.architectures = [type(module).__name__]
    described = {
        "head": loading.CAUSAL if runtime.task is LanguageModelling else loading.CLASSIFIER,
        "config": config.to_json_string(use_diff=False),
        "tokenizer": own.backend_tokenizer.to_str(),
        "padding": json.dumps({"pad_token": own.pad_token, "padding_side": own.padding_side}),
        "context": str(runtime.max_tokens),
    }
    save_model(module, str(path), described)


def load_stored(path: Path) -> TextRuntime:
    transformers = optional_module("transformers", "text")
    with safe_open(path, framework="numpy") as file:
        described = file.metadata()
    stated: dict[str, Any] = json.loads(described["config"])
    kept = {key: value for key, value in stated.items() if "implementation" not in key}
    head = loading.CAUSAL if described["head"] == loading.CAUSAL else loading.CLASSIFIER
    config = transformers.AutoConfig.for_model(**kept)
    module = loading.loader_for(head, stated).from_config(config, trust_remote_code=False)
    load_model(module, path)
    module.to(devices.usual_device())
    rules = optional_module("tokenizers", "text").Tokenizer.from_str(described["tokenizer"])
    padding = json.loads(described["padding"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=rules, pad_token=padding["pad_token"], padding_side=padding["padding_side"]
    )
    return loading.text_runtime(module, tokenizer, ModelOptions(context=int(described["context"])))
