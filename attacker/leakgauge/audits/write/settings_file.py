"""Keeps the stored settings in a folder, and never in the place of a file of the owner's.

The other results are removed when the next audit begins. This file is only ever replaced, since
that audit may have been started from it, and must be able to go on after an interruption.
"""

import hashlib
from pathlib import Path

from leakgauge_models.common import file_digest, say
from leakgauge_models.common.ownership import contains, remove_files, require_absent
from leakgauge_models.common.storage import TextFile, write_together

SETTINGS_FILE = "settings.toml"
SECOND_NAME = "settings-used.toml"  # for a folder in which the owner has a settings.toml
_MARKER = ".leakgauge-settings"  # has the name and the hash of the file as it was written


def settings_path(out: Path) -> Path:
    """Gives where the settings will be stored, or refuses if the owner has taken both names."""
    first, second = out / SETTINGS_FILE, out / SECOND_NAME
    if _is_ours(first) or not (first.exists() or first.is_symlink()):
        return first
    if not _is_ours(second):
        require_absent([second], "leakgauge, or has been edited")
    return second


def store_settings(out: Path, text: str) -> None:
    path = settings_path(out)
    if path.name == SECOND_NAME:
        say(f"{out / SETTINGS_FILE} is your own, so the settings are stored in {path}.")
    elif _is_ours(out / SECOND_NAME):
        (out / SECOND_NAME).unlink()
    mark = _mark(path, hashlib.sha256(text.encode()).hexdigest())
    write_together([TextFile(path, text), TextFile(out / _MARKER, mark)])


def remove_settings(out: Path) -> None:
    ours = [out / name for name in (SETTINGS_FILE, SECOND_NAME) if _is_ours(out / name)]
    remove_files([*ours, out / _MARKER], out)


def _is_ours(path: Path) -> bool:
    """Whether leakgauge wrote the file here, and nobody has edited it since."""
    if path.is_symlink() or not path.is_file():
        return False
    return contains(path.with_name(_MARKER), _mark(path, file_digest(path)).encode())


def _mark(path: Path, digest: str) -> str:
    return f"{digest}  {path.name}\n"
