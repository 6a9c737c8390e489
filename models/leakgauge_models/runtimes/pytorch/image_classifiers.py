"""Loads an image classifier of timm or Hugging Face, from a folder or by its name on the hub.

No code that comes with a model is run.
"""

import re
from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError, optional_module, some_of
from leakgauge_models.common.settings import read_document
from leakgauge_models.runtimes.pytorch.hub import CONFIG_FILE, download
from leakgauge_models.runtimes.pytorch.notes import set_note

_HEAD_WEIGHT = re.compile(r"(^|\.)(fc|head|classifier)(\.\w+)?\.weight$")


def load_module(source: str, weights: str | None = None, as_base: bool = False) -> Any:
    """Loads the module. It gets a head of the size that `weights` have, if those are given."""
    from leakgauge_models.networks import devices

    folder = Path(source).expanduser()
    is_local = folder.is_dir()
    config = read_document(folder / CONFIG_FILE if is_local else download(source, CONFIG_FILE))
    classes = _classes_in(Path(weights)) if weights else None
    if "architecture" in config and "model_type" not in config:
        timm = optional_module("timm", "timm")
        name = f"local-dir:{folder}" if is_local else f"hf-hub:{source}"
        module = timm.create_model(name, pretrained=True, num_classes=classes)
    else:
        place = str(folder) if is_local else source
        module = _from_transformers(place, classes, may_lack_head=as_base or bool(weights))
        set_note(module.config, {})  # where it would outlive the weights that it describes
    set_note(module, config)
    return module if as_base else module.to(devices.usual_device())


def _classes_in(weights: Path) -> int | None:
    """Counts the outputs of the head in a state_dict, if its name shows which layer that is."""
    from leakgauge_models.runtimes.pytorch.state_dicts import read_state

    heads = [
        weight
        for name, weight in read_state(weights).items()
        if weight.dim() > 1 and _HEAD_WEIGHT.search(name) and "block" not in name
    ]
    return len(heads[-1]) if heads else None


def _from_transformers(source: str, classes: int | None, may_lack_head: bool) -> Any:
    transformers = optional_module("transformers", "transformers")
    transformers.logging.disable_progress_bar()
    resized = {} if classes is None else {"num_labels": classes, "ignore_mismatched_sizes": True}
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise LeakgaugeError(f"{source} is a {config.model_type} model, and no image classifier.")
    module, report = transformers.AutoModelForImageClassification.from_pretrained(
        source, trust_remote_code=False, output_loading_info=True, **resized
    )
    if report["missing_keys"] and not may_lack_head:
        raise LeakgaugeError(
            f"{source} has no weights for {some_of(sorted(report['missing_keys']))}. "
            "Give a model that was trained to classify."
        )
    return module
