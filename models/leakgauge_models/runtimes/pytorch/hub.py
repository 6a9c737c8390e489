"""The files of a Hugging Face or timm model, in a folder or on the hub, and the bases they name."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from leakgauge_models.common import LeakgaugeError, optional_module
from leakgauge_models.common.settings import read_document

CONFIG_FILE = "config.json"
ADAPTER_FILE = "adapter_config.json"
_CARD_FILE = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


def is_hub_model(source: str) -> bool:
    """Whether it is such a folder, or OWNER/NAME where OWNER is no folder here."""
    path = Path(source).expanduser()
    if path.exists():
        return any((path / name).is_file() for name in (CONFIG_FILE, ADAPTER_FILE))
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not path.parent.exists()


def download(model: str, name: str) -> Path:
    """Fetches a file that a model on the hub must have."""
    client = optional_module("huggingface_hub", "transformers")
    try:
        return Path(client.hf_hub_download(model, name))
    except Exception as error:
        raise LeakgaugeError(
            f"No model at {model}, and the Hugging Face hub gave none ({type(error).__name__})."
        ) from None


def file_of(source: str, name: str) -> Path | None:
    """Finds a model's file, in its folder or on the hub. None where it has no such file."""
    folder = Path(source).expanduser()
    if folder.exists():
        return folder / name if (folder / name).is_file() else None
    client = optional_module("huggingface_hub", "text")
    with suppress(Exception):
        return Path(client.hf_hub_download(source, name))
    return None


def document_of(source: str, name: str) -> dict[str, Any] | None:
    """Reads a model's JSON file. None where it has no such file."""
    file = file_of(source, name)
    return None if file is None else read_document(file)


def possible_bases(module: Any) -> list[str]:
    """Lists the pretrained models that a module or its folder names. It may be from none."""
    origin = str(getattr(module, "name_or_path", ""))
    saved_from = _saved_from(origin) if origin else None
    carded = _bases_on_card(origin) if origin else []
    names = dict.fromkeys([saved_from, *carded, origin, *_timm_names(module)])
    found = [name for name in names if isinstance(name, str) and name]
    # A card may name one of the hub's oldest models, which have no owner.
    return [
        name for name in found if is_hub_model(name) or (name in carded and _is_bare_name(name))
    ]


def _saved_from(source: str) -> object:
    """Returns the name that a folder's model had been loaded by, when it was saved."""
    if Path(source).is_dir():
        with suppress(LeakgaugeError, OSError):
            return read_document(Path(source) / CONFIG_FILE).get("_name_or_path")
    return None


def _timm_names(module: Any) -> list[object]:
    config = getattr(module, "pretrained_cfg", None) or {}
    names = [config.get("hf_hub_id")]
    if config.get("tag"):
        names.append(f"timm/{config.get('architecture')}.{config['tag']}")
    return names


def _bases_on_card(source: str) -> list[str]:
    """Reads the `base_model` of its model card, which is one name or a list."""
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
