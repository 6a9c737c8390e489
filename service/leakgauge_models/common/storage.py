"""Files that are whole or absent, never half written."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.errors import LeakgaugeError

FORMAT = 1


def require_known_format(found: object, path: Path) -> None:
    if str(found) != str(FORMAT):
        raise LeakgaugeError(
            f"{path} has format {found!r}, and this leakgauge reads format {FORMAT}. "
            "Upgrade leakgauge."
        )


def require_folder(path: Path) -> None:
    """Refuses a path that cannot become a folder, because it or a parent is a file."""
    if taken := [each for each in (path, *path.parents) if each.exists() and not each.is_dir()]:
        raise LeakgaugeError(f"{taken[0]} is a file, and a folder is needed. Choose another path.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the file's folder, and names the file if the block fails to write it."""
    try:
        require_folder(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise LeakgaugeError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    with writing(path):
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def exclusive_lock(lock_file: Path, remedy: str) -> Iterator[None]:
    with writing(lock_file):
        try:
            held = FileLock(lock_file, thread_local=False).acquire(blocking=False)
        except Timeout:
            raise LeakgaugeError(remedy) from None
    with held:
        yield


@contextmanager
def database(path: Path, remedy: str) -> Iterator[sqlite3.Connection]:
    """Opens one of our SQLite files, with no transaction begun, and names it in any error."""
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as opened:
            require_known_format(
                opened.execute("PRAGMA user_version").fetchone()[0] or FORMAT, path
            )
            # A commit then survives a killed process, without waiting for the disk.
            opened.execute("PRAGMA synchronous = NORMAL")
            yield opened
    except sqlite3.Error as error:
        raise LeakgaugeError(f"Cannot use {path}: {error}. {remedy}.") from None


@contextmanager
def reading_text(path: Path, max_bytes: int) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > max_bytes:
            raise LeakgaugeError(f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise LeakgaugeError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LeakgaugeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path, max_bytes: int) -> str:
    with reading_text(path, max_bytes) as file:
        return file.read()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, Array], **metadata: str) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(contiguous, {"format": str(FORMAT), **metadata}))


def read_arrays(path: Path, prefix: str = "") -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays whose names start with `prefix`, without it, and the file's metadata."""
    try:
        with safe_open(path, framework="numpy") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            arrays = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
            metadata = file.metadata() or {}
    except (SafetensorError, OSError):
        raise DamagedFile(f"{path} is missing or damaged.") from None
    stored_format = metadata.get("format", "0")
    require_known_format(int(stored_format) if stored_format.isdecimal() else stored_format, path)
    return arrays, metadata


class DamagedFile(LeakgaugeError):
    """A stored file that cannot be read whole."""


def digest(*parts: object) -> str:
    """A short hash of arrays and JSON-like values, for naming what depends on them."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
