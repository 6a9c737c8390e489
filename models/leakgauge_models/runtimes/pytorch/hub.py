"""An image classifier of timm or Hugging Face, from a folder or by its name on the hub.

No code that comes with a model is run.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from leakgauge_models.common import LeakgaugeError, optional_module, some_of
from leakgauge_models.common.settings import read_document

CONFIG_FILE, ADAPTER_FILE = "config.json", "adapter_config.json"
_CARD_FILE = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


def is_hub_model(source: str) -> bool:
    """Whether it is such a folder, or OWNER/NAME where OWNER is no folder here."""
    if (path := Path(source).expanduser()).exists():
        return any((path / name).is_file() for name in (CONFIG_FILE, ADAPTER_FILE))
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not path.parent.exists()


def load_module(source: str, weights: str | None = None, as_base: bool = False) -> Any:
    """Loads the module. It gets a head of the size that `weights` have, if those are given."""
    from leakgauge_models.networks import devices
    from leakgauge_models.runtimes.pytorch.state_dicts import read_state

    is_local = (folder := Path(source).expanduser()).is_dir()
    config = read_document(folder / CONFIG_FILE if is_local else _fetched(source, CONFIG_FILE))
    head = None
    if weights:
        matrices = [each for each in read_state(Path(weights)).items() if each[1].dim() > 1]
        ends = r"(^|\.)(fc|head|classifier)(\.\w+)?\.weight$"
        heads = [value for name, value in matrices if re.search(ends, name) and "block" not in name]
        head = len(heads[-1]) if heads else None
    if "architecture" in config and "model_type" not in config:
        timm = optional_module("timm", "timm")
        name = f"local-dir:{folder}" if is_local else f"hf-hub:{source}"
        module = timm.create_model(name, pretrained=True, num_classes=head)
    else:
        place = str(folder) if is_local else source
        module = _from_transformers(place, head, as_base or bool(weights))
    return module if as_base else module.to(devices.usual_device())


def _from_transformers(source: str, head: int | None, may_lack_head: bool) -> Any:
    transformers = optional_module("transformers", "transformers")
    transformers.logging.disable_progress_bar()
    resized = {} if head is None else {"num_labels": head, "ignore_mismatched_sizes": True}
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise LeakgaugeError(f"{source} is a {config.model_type} model, and no image classifier.")
    module, loading = transformers.AutoModelForImageClassification.from_pretrained(
        source, trust_remote_code=False, output_loading_info=True, **resized
    )
    if loading["missing_keys"] and not may_lack_head:
        raise LeakgaugeError(
            f"{source} has no weights for {some_of(sorted(loading['missing_keys']))}. "
            "Give a model that was trained to classify."
        )
    return module


def _fetched(name: str, file: str) -> Path:
    hub = optional_module("huggingface_hub", "transformers")
    try:
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:
        raise LeakgaugeError(
            f"No model at {name}, and the Hugging Face hub gave none ({type(error).__name__})."
        ) from None


def possible_bases(module: Any) -> list[str]:
    """The pretrained models that a module or its folder names. It may not be from any of them."""
    timm = getattr(module, "pretrained_cfg", None) or {}
    tagged = timm.get("tag") and f"timm/{timm.get('architecture')}.{timm['tag']}"
    origin, named = str(getattr(module, "name_or_path", "")), []
    if origin and (folder := Path(origin)).is_dir():
        with suppress(LeakgaugeError, OSError):
            named.append(read_document(folder / CONFIG_FILE).get("_name_or_path"))
    on_card = _bases_on_card(origin) if origin else []
    names = dict.fromkeys([*named, *on_card, origin, timm.get("hf_hub_id"), tagged])
    found = [name for name in names if isinstance(name, str) and name]
    # A card may name one of the hub's oldest models, which have no owner.
    return [n for n in found if is_hub_model(n) or (n in on_card and _is_bare_name(n))]


def file_of(source: str, name: str) -> Path | None:
    """A model's file, from its folder or the hub. None where it has no such file."""
    if (folder := Path(source).expanduser()).exists():
        return folder / name if (folder / name).is_file() else None
    client = optional_module("huggingface_hub", "text")
    with suppress(Exception):
        return Path(client.hf_hub_download(source, name))
    return None


def _bases_on_card(source: str) -> list[str]:
    """The `base_model` of its model card, which is one name or a list."""
    if (file := file_of(source, _CARD_FILE)) is None:
        return []
    try:
        front = _FRONT_MATTER.match(file.read_text(encoding="utf-8-sig", errors="replace"))
        card = yaml.safe_load(front[1]) if front else None
    except (OSError, yaml.YAMLError):
        return []
    # A quantised model's base is the same model, and has seen all that it has.
    if not isinstance(card, dict) or card.get("base_model_relation") == "quantized":
        return []
    stated = card.get("base_model")
    names = stated if isinstance(stated, list) else [stated]
    return [name for name in names if isinstance(name, str)]


def _is_bare_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*", name) is not None and not Path(name).exists()
