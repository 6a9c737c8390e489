"""Which arguments name files, and how to make them hold from another folder."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from leakgauge.audits.read.settings.keys import MODEL_OPTIONS
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data.named import NAMED
from leakgauge_models.runtimes.user_code import is_function
from leakgauge_proto.calls import is_endpoint

_FILES = ("out", "predictions", "recipe", "config", "weights")
_CERTIFICATES = ("ca_certificate", "client_certificate", "client_key")
_DATA = ("members", "non_members", "data", "auxiliary")  # or the name of a data set
_MODELS = ("model", "like", "trainer", "base")  # or a function, an address or a hub's name
PATHS = (*_FILES, *_CERTIFICATES, *_DATA, *_MODELS)

# OWNER/NAME, or one of the hub's oldest names, which have no owner.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|\w[\w-]*")


def from_folder(folder: Path, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Puts `folder` before each relative path among the arguments and the model's options."""
    moved = dict(arguments)
    for name, value in arguments.items():
        if name == MODEL_OPTIONS:
            moved[name] = from_folder(folder, value)
        elif name in PATHS and is_path(folder, name, value):
            moved[name] = _joined(folder, str(value))
    return moved


def is_path(folder: Path, name: str, value: object) -> bool:
    """Tells a path or FILE.py:function from an object, a name and an address."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    if "://" in value:
        return False
    if name in _DATA:
        return value.lower().partition(":")[0] not in NAMED
    if name not in _MODELS or (folder / value).exists():
        return True
    if _module_of(value) or is_endpoint(value):
        return False
    # A file that is only in the working folder must not be taken for the one that was meant.
    is_local = (folder / value.partition("/")[0]).exists() or Path(value).exists()
    return is_local or not _HUB_NAME.fullmatch(value)


def _joined(folder: Path, value: str) -> str:
    if "\\" in value and not (folder / value).exists():  # the file was written on Windows
        value = value.replace("\\", "/")
    value = os.path.expanduser(value)  # noqa: PTH111, as Path's fails on a name such as ~old.csv
    # Joining would take the ./ from ./NAME, and leave the name of a data set or of a hub's model.
    return value if folder == Path() else str(folder / value)


def absolute(value: Any) -> str:
    """Gives a path in full. A link keeps its name, which the page shows and which has a suffix."""
    path = Path(os.path.expanduser(value)).absolute()  # noqa: PTH111
    return str(path.resolve() if path.name == ".." else path.parent.resolve() / path.name)


def _module_of(value: object) -> str | None:
    """Gives the module of module:function. Any other value, such as FILE.py:function, has none."""
    if not isinstance(value, str) or not is_function(value):
        return None
    module = value.rpartition(":")[0]
    return None if module.endswith(".py") else module


def modules_among(arguments: Mapping[str, Any]) -> list[str]:
    """Lists the modules that the arguments name as module:function."""
    modules = (_module_of(arguments.get(name)) for name in _MODELS)
    return [module for module in modules if module]


def folder_with(module: str, folders: Iterable[Path]) -> Path | None:
    """Finds the first of the folders that has this module's source."""
    for folder in folders:
        stem = folder.joinpath(*module.split("."))
        if stem.with_suffix(".py").is_file() or (stem / "__init__.py").is_file():
            return folder.resolve()
    return None


def import_folders() -> list[Path]:
    """Lists where this process, and those that it starts, look for the owner's own modules."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [Path.cwd(), *(Path(entry) for entry in entries if entry)]


@contextmanager
def importing(modules: Iterable[str], folders: list[Path]) -> Iterator[None]:
    """Has each module come from the first of `folders` that has it, in child processes too."""
    homes = []
    for module in modules:
        home = folder_with(module, folders)
        if home is None or home == Path.cwd().resolve():
            continue
        if folder_with(module, [Path.cwd()]):
            raise LeakgaugeError(
                f"The settings mean the module {module} in {home}, but the working folder has one "
                "of that name too, which would be imported. Run the command from another folder."
            )
        homes.append(str(home))
    if not homes:
        yield
        return
    earlier = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join([*homes, earlier] if earlier else homes)
    sys.path[:0] = homes  # which `entry_point` puts back
    try:
        yield
    finally:
        if earlier is None:
            del os.environ["PYTHONPATH"]
        else:
            os.environ["PYTHONPATH"] = earlier
