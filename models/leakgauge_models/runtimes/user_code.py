"""Imports a user's function, named as module:function or FILE.py:function."""

import ast
import hashlib
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from leakgauge_models.common import LeakgaugeError, describe, digest, file_digest

# For each module that was imported here, its file's hash at the time.
_imported: WeakKeyDictionary[ModuleType, str] = WeakKeyDictionary()


class UserFunction(NamedTuple):
    call: Callable[..., Any]
    file_hash: str
    imports_hash: str  # of the user's own files that its file imports, or "" if there are none
    libraries: frozenset[str]  # the top-level packages that all those files import


def is_function(source: str) -> bool:
    """Whether a MODEL or a trainer is spelt as module:function or FILE.py:function."""
    return re.fullmatch(r"(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*", source) is not None


def is_signal(error: BaseException) -> bool:
    """Whether it is the exit that a command makes on SIGTERM, and not the user's own."""
    return isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128


def import_function(source: str) -> UserFunction:
    """Imports module:function or FILE.py:function, as its files are now."""
    if not is_function(source):
        raise LeakgaugeError(f"{source!r} is not module:function.")
    place, _, name = source.rpartition(":")
    file = Path(place).expanduser().resolve() if place.endswith(".py") else None
    folder = str(file.parent if file else Path.cwd())
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    try:
        with _without_writing_bytecode():
            module, user_files = _import_afresh(place, file)
        return _described(module, name, user_files)
    except Exception as error:
        raise LeakgaugeError(f"Cannot import {source}: {describe(error)}") from None
    except SystemExit as error:
        if is_signal(error):
            raise
        raise LeakgaugeError(
            f"Cannot import {source}: it exits while it is imported. "
            'Put its script under `if __name__ == "__main__":`.'
        ) from None


@contextmanager
def _without_writing_bytecode() -> Iterator[None]:
    """Keeps an import from leaving __pycache__ among the user's files."""
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _import_afresh(place: str, file: Path | None) -> tuple[ModuleType, dict[str, Path]]:
    """Imports `file`, or else the module `place`, from its source as that is now.

    Returns the module, and the user's files that it is made of, by their modules' names.
    """
    invalidate_caches()
    if file is not None:
        user_files = _user_files(file.stem, file)
    else:
        found = _find(place)
        user_files = _user_files(place, found) if found else {}
    _forget_stale(user_files)
    _drop_bytecode(user_files.values())
    module = _from_file(file) if file else import_module(place)
    for name, path in user_files.items():
        if name in sys.modules:
            _imported.setdefault(sys.modules[name], file_digest(path))
    return module, user_files


def _described(module: ModuleType, name: str, user_files: dict[str, Path]) -> UserFunction:
    function = getattr(module, name)
    file = Path(inspect.getfile(module)).resolve()
    other_hashes = sorted({file_digest(path) for path in user_files.values() if path != file})
    libraries = frozenset(
        imported.partition(".")[0]
        for module_name, path in user_files.items()
        for imported in _imports(module_name, path)
    )
    imports_hash = digest(other_hashes) if other_hashes else ""
    return UserFunction(function, file_digest(file), imports_hash, libraries)


def _from_file(file: Path) -> ModuleType:
    """Imports a file, under its own name so that its classes pickle, unless that is taken."""
    name = file.stem
    if name in sys.stdlib_module_names or _file_of(sys.modules.get(name)) not in (None, file):
        name = f"_user_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    if (loaded := sys.modules.get(name)) and _imported.get(loaded) == file_digest(file):
        return loaded
    spec = spec_from_file_location(name, file)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    _imported[module] = file_digest(file)
    return module


def _forget_stale(files: dict[str, Path]) -> None:
    """Unloads all these modules, if any was loaded from another or an older file."""
    loaded = {name: sys.modules[name] for name in files if name in sys.modules}
    loaded = {name: module for name, module in loaded.items() if _is_users(_file_of(module))}
    if all(
        _file_of(module) == files[name] and _imported.get(module) == file_digest(files[name])
        for name, module in loaded.items()
    ):
        return
    for name, module in loaded.items():
        _imported.pop(module, None)
        del sys.modules[name]
        # A package keeps its submodules as attributes, where `from … import` looks first.
        package, _, last = name.rpartition(".")
        if package in sys.modules:
            vars(sys.modules[package]).pop(last, None)


def _drop_bytecode(files: Iterable[Path]) -> None:
    """Removes the files' cached bytecode, so that they are next imported from their source.

    Python's cache misses an edit that is made within a second and keeps the file's size. It is
    also written later, by an import inside the user's function, and by her own programs.
    """
    for file in files:
        with suppress(OSError):
            Path(cache_from_source(file)).unlink()


def _user_files(name: str, file: Path) -> dict[str, Path]:
    """Finds a module's file and the user's files that it imports, however deeply, by name."""
    found = {name: file}
    waiting = [(name, file)]
    while waiting:
        for imported in _imports(*waiting.pop()):
            if imported not in found and (path := _find(imported)):
                found[imported] = path
                waiting.append((imported, path))
    return found


def _imports(name: str, file: Path) -> Iterator[str]:
    """Yields the names that a module may import, inside its functions too."""
    parts = name.split(".")
    package = parts if file.stem == "__init__" else parts[:-1]
    yield ".".join(parts[:-1])
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else []
                origin = ".".join([*base, node.module] if node.module else base)
                yield origin
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _find(name: str) -> Path | None:
    """Finds a module's source, if it is the user's own. Nothing is imported to find it."""
    parts = name.split(".")
    if not all(parts) or parts[0].partition("_")[0] == "leakgauge" or parts[0] == "__main__":
        return None
    for root in (Path(entry).resolve() for entry in sys.path):
        for path in (
            root.joinpath(*parts, "__init__.py"),
            root.joinpath(*parts).with_suffix(".py"),
        ):
            if path.is_file():
                return path.resolve() if _is_users(path) else None
    return None


def is_from_library(module: str) -> bool:
    """Whether a loaded module is of Python or of an installed package, and not the user's own."""
    is_loaded = module in sys.modules and module != "__main__"
    return is_loaded and not _is_users(_file_of(sys.modules[module]))


def import_root(module: str) -> Path | None:
    """Finds the folder from which one of the user's own modules was imported."""
    file = _file_of(sys.modules.get(module))
    is_ours = module.partition(".")[0].partition("_")[0] == "leakgauge"
    if file is None or not _is_users(file) or is_ours or module == "__main__":
        return None
    return file.parents[module.count(".") + (file.stem == "__init__")]


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None


def _is_users(file: Path | None) -> bool:
    return file is not None and not any(map(file.is_relative_to, _library_folders()))


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]
