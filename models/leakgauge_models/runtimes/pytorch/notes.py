"""Carries a torch module's note of its training into its file, and out again.

The note is text under the name NOTE: an attribute of a module or of a state_dict, an extra file of
an exported program, metadata of safetensors, or a key of the config.json of timm and Hugging Face.
"""

from collections.abc import Mapping
from typing import Any

from leakgauge_models.runtimes.base import NOTE


def note_of(holder: object) -> dict[str, Any]:
    """Gives the note of a module or a state_dict under its name, or {} if there is none."""
    note = getattr(holder, "__dict__", {}).get(NOTE)
    return {NOTE: note} if note else {}


def set_note(holder: object, stored: Mapping[str, Any]) -> None:
    """Gives a module or a state_dict the note that `stored` holds, in place of any that it had."""
    vars(holder).pop(NOTE, None)
    if note := stored.get(NOTE):
        vars(holder)[NOTE] = note
