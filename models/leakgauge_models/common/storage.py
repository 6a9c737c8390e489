"""Files that are whole or absent, never half written, and private unless they are for sharing.

A private file or folder is closed to other users from the moment that it is made. The process's
umask is never changed, since the caller's other threads write files too.
"""

import hashlib
import json
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.errors import LeakgaugeError

FORMAT = 1
_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
_SHAREABLE_FILE = 0o666  # less what the umask takes away


def require_known_format(found: object, path: Path) -> None:
    """Refuses a stored file whose version of the format this release does not read."""
    if str(found) != str(FORMAT):
        raise LeakgaugeError(
            f"{path} has format {found!r}, and this leakgauge reads format {FORMAT}. "
            "Upgrade leakgauge."
        )


def require_folder(path: Path) -> None:
    """Refuses a path that cannot become a folder, because it or a parent is a file."""
    if taken := [part for part in (path, *path.parents) if part.exists() and not part.is_dir()]:
        raise LeakgaugeError(f"{taken[0]} is a file, and a folder is needed. Choose another path.")


def make_private(path: Path) -> None:
    """Closes an existing file or folder to other users. What a link points to is left as it is."""
    # Some file systems have no modes, and a file may be missing or belong to someone else.
    with suppress(OSError):
        mode = path.lstat().st_mode
        if not stat.S_ISLNK(mode) and mode & (stat.S_IRWXG | stat.S_IRWXO):
            path.chmod(mode & stat.S_IRWXU)


def touch_private(path: Path) -> None:
    """Makes sure of a private file, for a writer that would itself follow the umask."""
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, _PRIVATE_FILE))
    make_private(path)


def _make_folders(path: Path) -> None:
    """Makes a private folder, with any parents that it lacks. One that exists keeps its mode."""
    require_folder(path)
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    for folder in reversed(missing):
        folder.mkdir(_PRIVATE_FOLDER, exist_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the file's folder, and names the file if the block fails to write it."""
    try:
        _make_folders(path.parent)
        yield
    except OSError as error:
        raise LeakgaugeError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _scratch_for(path: Path, mode: int) -> Iterator[Path]:
    """Yields a new, empty file beside `path`, and removes it unless the block has moved it."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    with writing(path):
        # One that a killed process left may have another mode, or be open in someone's hands.
        scratch.unlink(missing_ok=True)
        try:
            scratch.touch(mode, exist_ok=False)
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a private scratch file that becomes `path` only if the block succeeds."""
    with _scratch_for(path, _PRIVATE_FILE) as scratch:
        yield scratch
        make_private(scratch)  # a library may have put a file of its own in that one's place
        scratch.replace(path)


class TextFile(NamedTuple):
    """A file for `write_together` to write."""

    path: Path
    text: str
    shareable: bool = False  # whether the umask decides who may read it


def write_together(files: Sequence[TextFile]) -> None:
    """Writes all of the files or none. After a failure, those that they replace are as before."""
    with ExitStack() as stack:
        scratches = {}
        for file in files:
            mode = _SHAREABLE_FILE if file.shareable else _PRIVATE_FILE
            scratches[file.path] = stack.enter_context(_scratch_for(file.path, mode))
            scratches[file.path].write_text(file.text, encoding="utf-8", newline="")
        _move_together(scratches)


def _move_together(scratches: Mapping[Path, Path]) -> None:
    """Moves each scratch file to its path, and undoes every move if one fails."""
    earlier = {
        path: path.with_name(f".{os.getpid()}.earlier.{path.name}")
        for path in scratches
        if path.is_file()
    }
    with ExitStack() as undo:
        for path, aside in earlier.items():
            with writing(path):
                path.replace(aside)
            undo.callback(aside.rename, path)
        for path, scratch in scratches.items():
            with writing(path):
                scratch.replace(path)
            undo.callback(path.unlink)
        undo.pop_all()
    for aside in earlier.values():
        aside.unlink()


@contextmanager
def exclusive_lock(lock_file: Path, remedy: str) -> Iterator[None]:
    """Holds a lock for the block, or refuses with `remedy` if another process has it."""
    with writing(lock_file):
        try:
            lock = FileLock(lock_file, mode=_PRIVATE_FILE, thread_local=False)
            held = lock.acquire(blocking=False)
        except Timeout:
            raise LeakgaugeError(remedy) from None
    with held:
        make_private(lock_file)
        yield


@contextmanager
def database(path: Path, remedy: str) -> Iterator[sqlite3.Connection]:
    """Opens one of our SQLite files, with no transaction begun, and names it in any error."""
    with writing(path):
        # SQLite gives its side files the mode of the database.
        if not path.exists():
            touch_private(path)
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as opened:
            (version,) = opened.execute("PRAGMA user_version").fetchone()
            require_known_format(version or FORMAT, path)  # a new database has version 0
            # A commit then survives a killed process, without waiting for the disk.
            opened.execute("PRAGMA synchronous = NORMAL")
            yield opened
    except sqlite3.Error as error:
        raise LeakgaugeError(f"Cannot use {path}: {error}. {remedy}.") from None


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    query = "SELECT 1 FROM sqlite_schema WHERE name = ?"
    return connection.execute(query, [name]).fetchone() is not None


@contextmanager
def reading_text(path: Path, max_bytes: int) -> Iterator[TextIO]:
    """Opens a UTF-8 file of a limited size, and names it in any error."""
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


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, Array], **metadata: str) -> None:
    """Writes arrays and their metadata as a safetensors file."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(contiguous, {"format": str(FORMAT), **metadata}))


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
